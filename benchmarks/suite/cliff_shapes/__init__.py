"""Each family's workloads at awkward shapes, drawn at random, with the peers that take them."""

from collections.abc import Callable

from suite.cliff_shapes import attending, products, scans, signals
from suite.cliff_shapes.dice import Dice
from suite.rows import Workload

#: A family's name seeds its shapes.
DRAWS: dict[str, Callable[[Dice], Workload]] = {
    "scan": scans.draw_scan,
    "butterfly": products.draw_butterfly,
    "fft": signals.draw_fft,
    "monarch": products.draw_monarch,
    "ldr": products.draw_ldr,
    "sparse": products.draw_sparse,
    "attention": attending.draw_attention,
    "attention_options": attending.draw_attention_options,
    "paged_attention": attending.draw_paged_attention,
    "linear_attention": scans.draw_linear_attention,
    "ssd": scans.draw_ssd,
    "selective_scan": scans.draw_selective_scan,
    "causal_conv": scans.draw_causal_conv,
    "fftn": signals.draw_fftn,
    "stft": signals.draw_stft,
    "iir": signals.draw_iir,
    "hadamard": products.draw_hadamard,
}
