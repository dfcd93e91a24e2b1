"""The rows of the benchmark, and how they are measured. Each family is one module."""

from suite import (
    attention,
    block_sparse,
    butterfly,
    eager,
    fft,
    ldr,
    llama,
    monarch,
    paged_attention,
    scan,
    sequence_layers,
    user_functions,
)

FAMILIES = {
    "scan": scan.ROWS,
    "butterfly": butterfly.ROWS,
    "fft": fft.ROWS,
    "fft_studies": fft.STUDIES,
    "ldr": ldr.ROWS,
    "monarch": monarch.ROWS,
    "monarch_studies": monarch.STUDIES,
    "sequence_layers": sequence_layers.ROWS,
    "sparse": block_sparse.ROWS,
    "sparse_studies": block_sparse.STUDIES,
    "sparse_break_even": block_sparse.BREAK_EVEN,
    "attention": attention.ROWS,
    "attention_deterministic": attention.DETERMINISTIC,
    "attention_density": attention.DENSITY,
    "paged_attention": paged_attention.ROWS,
    "user_functions": user_functions.ROWS + scan.USER_ROWS,
    "eager": eager.ROWS,
    "llama": llama.ROWS,
    "cpu_layers": eager.CPU_LAYERS,
    "host_time": eager.HOST_TIME,
}
