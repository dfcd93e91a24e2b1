"""Small calls and layers. What is listed here gets every test that PyTorch users rely on."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial

import torch

import structjit
from min_gru import MinGRU
from structjit import nn
from structjit._block_sparse.operations import LINEAR as SPARSE_LINEAR
from structjit._butterfly import LINEAR as BUTTERFLY_LINEAR
from structjit._ldr import FASTFOOD, Displacement, ldr_multiply


@dataclass
class Sample:
    function: Callable
    #: The shapes of the function's tensors, given a size that must not be compiled in.
    shapes: Callable[[int], list[tuple[int, ...]]]
    #: The positions of the tensors that have only a first derivative, in reverse mode.
    first_order: tuple[int, ...] = ()
    #: The widest real type that it takes.
    widest: torch.dtype = torch.float64
    #: The step and the tolerance of finite differences, where that type needs its own.
    differences: dict[str, float] = field(default_factory=dict)

    def tensors(self, device, dtype=torch.float32, size=5):
        return [
            (0.7 * torch.rand(shape, dtype=dtype, device=device)).requires_grad_()
            for shape in self.shapes(size)
        ]

    def __call__(self, *tensors):
        results = self.function(*tensors)
        return results if isinstance(results, tuple) else (results,)


@cache
def sparse_matrix(device):
    """Three tiles, in a matrix that is ragged both ways."""
    values = torch.zeros(3, 16, 16, device=device)
    return structjit.BlockSparse.from_tiles((19, 21), [0, 1, 0], [1, 1, 0], values)


@dataclass
class SparseSample(Sample):
    """Its function takes a matrix first, which is on the device of the latest tensors."""

    widest: torch.dtype = torch.float32
    #: It is linear in each tensor, so a long step is exact.
    differences: dict[str, float] = field(default_factory=lambda: {"eps": 4.0})

    def tensors(self, device, *arguments, **options):
        self.matrix = sparse_matrix(device)
        return super().tensors(device, *arguments, **options)

    def __call__(self, *tensors):
        return super().__call__(self.matrix, *tensors)


def spmm_with_bias(matrix, b, values, bias):
    return structjit.spmm(matrix.with_values(values), b, bias=bias)


def transposed_spmv(matrix, x, values):
    return structjit.spmv(matrix.with_values(values), x, transpose=True)


def sparse_linear(matrix, x, values, bias):
    pattern = matrix._pattern.operands(matrix._schedule)
    return SPARSE_LINEAR.call(x, values, bias, *pattern, pattern_summary=matrix._pattern.summary)


def scan_with_state(x, c, initial):
    return structjit.linear_recurrence(
        x, -c, axis=1, reverse=True, initial=initial, log_coefficients=True, return_final=True
    )


def packed_scan(x, c, initial):
    """The first step is in no sequence."""
    length = torch.full((), x.shape[-1], device=x.device)
    offsets = torch.arange(1, 6, 2, device=x.device).minimum(length)
    return structjit.linear_recurrence(x, c, initial=initial, offsets=offsets, return_final=True)


def affine_scan(c, x):
    return structjit.associative_scan(lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1]), (c, x))


SQUARES = structjit.Kernel(
    "squares",
    "if (thread == 0) y[block] = x[block] * x[block];",
    inputs="f32 x[n]",
    outputs="f32 y[n]",
    grid="n",
)


def scan_with_decays_from_a_kernel(x):
    """A user's kernel has no gradient, so it makes a constant."""
    return structjit.linear_recurrence(
        x, SQUARES(torch.linspace(0.5, 1, 4, device=x.device)).to(x.dtype)
    )


def packed_convolution(x, weight, bias, initial):
    options = {"initial": initial, "offsets": torch.arange(3, device=x.device)}
    return structjit.causal_conv1d(x, weight, bias, activation="silu", return_final=True, **options)


def stable(coefficients, at):
    """`at` is the place of a[0], which then outweighs the other coefficients."""
    # PyTorch can neither batch nor shard a concatenation with an empty vector.
    before = [coefficients[..., :at]] if at else []
    return torch.cat([*before, coefficients[..., at : at + 1] + 3, coefficients[..., at + 1 :]], -1)


def direct_filter(x, b, a, zi):
    return structjit.lfilter(b, stable(a, 0), x, zi=zi)


def cascaded_filter(x, sos, zi):
    return structjit.sosfilt(stable(sos, 3), x, axis=0, zi=zi)


def gated_selective_scan(u, delta, rates, b, c, skip, z, bias, initial):
    """Its steps are short, so that finite differences in the rates are accurate."""
    options = {"z": z, "delta_bias": bias - 2, "initial": initial, "return_final": True}
    return structjit.selective_scan(u, delta, -rates, b, c, skip, delta_softplus=True, **options)


def widened(narrow):
    """Widths start at 16, and finite differences take a call for each element."""
    return narrow.repeat_interleave(16 // int(narrow.shape[-1]), -1) / 4


def gated_delta_rule(q, k, v, log_decay, beta):
    q, k, v = map(widened, (q, k, v))
    y = structjit.linear_attention(q, k, v, log_decay=-log_decay, beta=beta, delta=True)
    return y[..., :2]


def gated_ssd(x, dt, rates, b, c, skip, z, initial):
    """Its steps are short too."""
    x, b, c, z = map(widened, (x, b, c, z))
    options = {"z": z, "initial": initial.repeat(1, 1, 16, 16), "return_final": True}
    y, final = structjit.ssd(x, dt - 2, -rates, b, c, skip, dt_softplus=True, **options)
    return y[..., :2], final[..., :2, 0]


def scan_with_decays_from_steps(x):
    """Steps on a pool have no gradient, so they make a constant."""
    own = torch.linspace(0.2, 0.6, 4, device=x.device).view(2, 2)
    u = structjit.causal_conv1d_step(own.repeat(2, 1, 1), own, own)
    y = structjit.selective_scan_step(own.repeat(2, 1, 1), u, own, -own, own, own)
    head, pool = widened(y)[None], own.new_zeros(1, 2, 16, 16)
    head = structjit.linear_attention_step(pool, head, head, head, normalize_qk=True)
    head = structjit.ssd_step(pool, head, own[:1], -own[0], head, head)
    return structjit.linear_recurrence(x, (y + head[0, :, :2]).flatten().to(x.dtype))


def butterfly_with_bias(twiddle, x, bias):
    return structjit.butterfly_multiply(twiddle, x, False, 5, bias=bias)


def butterfly_linear(x, twiddle, bias):
    return BUTTERFLY_LINEAR.call(twiddle, x, bias, outputs=6)


def attention_sample(function, shapes):
    """Float32 rounds a result by about 1e-7, and so a difference over this step by about 1e-5."""
    every = tuple(range(len(shapes(1))))
    return Sample(function, shapes, every, torch.float32, {"eps": 2e-2, "atol": 1e-4})


def packed_attention(q, k, v):
    offsets = torch.arange(3, device=q.device) * 2
    return structjit.attention(q, k, v, causal=True, offsets=offsets)


def attention_with_new_masks(q, k, v):
    """Two blocks of keys, of which each mask keeps one."""
    blocks = torch.arange(2, device=q.device)
    first = structjit.BlockMask.from_blocks(blocks[None] == 0, 16)
    last = structjit.BlockMask.from_lists(blocks[1:], blocks[None, 1:], 2, 16)
    return tuple(structjit.block_sparse_attention(q, k, v, mask) for mask in (first, last))


def attention_with_functions(q, k, v, table):
    def checkerboard(b, h, i, j):
        return (i + j) % 2 == 0

    def biased(score, b, h, i, j):
        return score.tanh() + table[i - j]

    mask = structjit.BlockMask.from_function(checkerboard, 1, 1, 3, 18, 16, device=q.device)
    return structjit.attention(q, k, v, mask=mask, score_mod=biased)


def biased_attention(q, k, v, bias, sinks):
    starts = torch.arange(2, device=q.device)
    padding = {"key_starts": starts, "query_lengths": starts + 2}
    return structjit.attention(q, k, v, bias=bias, sinks=sinks, **padding)


def attention_over_pages(q):
    """Pages have no gradient, so they make constant keys and values."""
    pages = torch.zeros(2, 3, 1, 8, device=q.device)
    k = torch.linspace(-1, 1, 32, device=q.device).view(4, 1, 8)
    structjit.append_to_pages(pages, None, k, None, torch.arange(4, device=q.device) + 1)
    table = torch.arange(2, device=q.device).expand(4, 2)
    cache = pages, pages, table, torch.arange(4, device=q.device) + 2
    keys = structjit.paged_attention(k, *cache)
    values = structjit.paged_attention(k, *cache, score_mod=lambda score, b, h, i, j: score * j)
    return structjit.attention(q, keys.view(1, 1, 4, 8), values.view(1, 1, 4, 8))


def through_spectra(x):
    spectrum = structjit.ifft(structjit.fft(structjit.rfft(x), norm="ortho"), 4)
    return structjit.irfft(spectrum, 8), structjit.dst(structjit.dct(x), 3, axis=0)


def through_planar_spectra(x):
    spectrum = structjit.ifft2(structjit.fftn(structjit.rfft2(x, (2, 4)), 2, -2), norm="ortho")
    return structjit.irfft2(spectrum, (4, 4))


def through_frames(x, analysis, synthesis):
    spectra = structjit.stft(x, 4, 2, window=analysis)
    return structjit.istft(spectra, 4, 1, window=1 + synthesis)


def paley_and_own_factor(x):
    y = structjit.hadamard_transform(x, True, axis=0)
    factor = torch.linspace(-1, 2, 9, dtype=x.dtype, device=x.device).view(3, 3)
    return structjit.hadamard_transform(y.mT, True, transposed=True, factor=factor)


def through_cosines(x):
    planar = {"s": (4, 2), "axes": (1, 2)}
    sines = structjit.idstn(structjit.dstn(structjit.dctn(x, **planar), 3, axes=1), axes=(2, 1))
    return structjit.idst(structjit.idct(structjit.idctn(sines, 3, **planar)))


def gated_convolution(u, k, skip, k_rev):
    return structjit.fftconv(u, k, skip, gelu=True, k_rev=k_rev)


def convolution_with_a_kept_spectrum(u):
    taps = torch.linspace(-1, 2, 5, dtype=u.dtype, device=u.device)
    return structjit.fftconv(u, structjit.fftconv_spectrum(taps, 8))


def tridiagonal_times_shift(x, g, h, bias, subdiag, diag, corner):
    a = Displacement(subdiag, diag, subdiag, top_right=corner)
    return ldr_multiply(x, g, h, a, Displacement(corner=-1.0), bias, reverse=True)


def there_and_back(subdiag, v, w):
    return structjit.krylov_transpose_multiply(subdiag, v, structjit.krylov_multiply(subdiag, v, w))


def fastfood(x, s, g, b, bias):
    order = torch.arange(8, dtype=torch.int32, device=x.device) * 3 % 8
    return FASTFOOD.call(x, s, g, b, order, bias)


def monarch_with_bias(x, w1, w2, bias):
    return structjit.blockdiag_butterfly_multiply(x, w1, w2, bias=bias)


def monarch_keeping(x, w1, w2, bias):
    return structjit.blockdiag_butterfly_multiply(x, w1, w2, bias=bias, keep_middle=True)


def gated_residual(x, weight, gate, skip):
    def epilogue(value, row, column):
        return gate[column] * value.tanh() + skip[row, column]

    return structjit.blockdiag_multiply(x, weight, epilogue=epilogue)


def fused_epilogues(matrix, x):
    """Only products that need no gradient are fused, so these make a constant filter."""

    def ramp(*shape):
        return torch.arange(math.prod(shape), device=x.device).view(shape) / math.prod(shape)

    def own(value, row, column):
        return value.tanh() - gate[column]

    gate, blocks = ramp(4), ramp(2, 2, 2)
    y = structjit.fftconv(ramp(21, 4), gate, epilogue=own)
    y = structjit.fftconv(y, structjit.fftconv_spectrum(gate, 4), epilogue=own)
    y = structjit.circulant_multiply(gate, y, epilogue=own)
    y = structjit.toeplitz_multiply(gate, None, y, epilogue=own)
    y = structjit.spmm(matrix.with_values(ramp(3, 16, 16)), y, epilogue=own)
    y = structjit.butterfly_multiply(ramp(1, 1, 2, 2, 2, 2), y[:, None], epilogue=own)
    y = structjit.blockdiag_multiply(y, blocks, epilogue=own)
    y = structjit.blockdiag_butterfly_multiply(y, blocks, blocks, epilogue=own)
    return structjit.circulant_multiply(y[0, 0], x)


SAMPLES = {
    "krylov": Sample(there_and_back, lambda size: [(3,), (2, 4), (size, 2, 4)], (0,)),
    "ldr": Sample(
        tridiagonal_times_shift,
        lambda size: [(size, 4), (2, 4), (2, 4), (4,), (3,), (4,), ()],
        (4, 5, 6),
    ),
    "fastfood": Sample(fastfood, lambda size: [(size, 8), *[(8,)] * 4]),
    "fft": Sample(through_spectra, lambda size: [(size, 6)]),
    "fft2": Sample(through_planar_spectra, lambda size: [(size, 3, 2)]),
    "type 1": Sample(lambda x: structjit.idst(structjit.dct(x, 1), 1), lambda size: [(size, 3)]),
    "dctn": Sample(through_cosines, lambda size: [(size, 2, 3)]),
    "stft": Sample(through_frames, lambda size: [(2, 2 * size), (3,), (3,)], (2,)),
    "stft power": Sample(
        lambda x, window: structjit.stft(x, 4, window=window, power=2),
        lambda size: [(2, size), (4,)],
        (0, 1),
    ),
    "fftconv": Sample(gated_convolution, lambda size: [(2, 3, size), (3, size), (3,), (3, 2)]),
    "kept spectrum": Sample(convolution_with_a_kept_spectrum, lambda size: [(size, 8)]),
    "toeplitz": Sample(structjit.toeplitz_multiply, lambda size: [(9,), (size,), (2, size)]),
    "circulant": Sample(structjit.circulant_multiply, lambda size: [(6,), (size, 6)]),
    "welch": Sample(lambda x: structjit.welch(x, nperseg=4)[1], lambda size: [(2, 2 * size)], (0,)),
    "welch with weights": Sample(
        lambda x: structjit.welch(x, window="bartlett", nperseg=4)[1],
        lambda size: [(2, 2 * size)],
        (0,),
    ),
    "attention": attention_sample(
        partial(structjit.attention, window=(3, 1), scale=0.7, return_lse=True),
        lambda size: [(1, 2, size, 8), (1, 1, size, 8), (1, 1, size, 8)],
    ),
    "packed attention": attention_sample(packed_attention, lambda size: [(size, 1, 8)] * 3),
    "masked attention": attention_sample(
        attention_with_new_masks, lambda size: [(1, size, 1, 8), (1, 1, 18, 8), (1, 1, 18, 8)]
    ),
    "attention with functions": attention_sample(
        attention_with_functions,
        lambda size: [(1, size, 3, 8), (1, 1, 18, 8), (1, 1, 18, 8), (20,)],
    ),
    "biased attention": attention_sample(
        biased_attention,
        lambda size: [(2, 2, 3, 4), (2, 1, size, 4), (2, 1, size, 6), (2, 3, size), (2,)],
    ),
    "merged attention": attention_sample(
        structjit.merge_attention, lambda size: [(2, size, 3, 8), (2, 3, size)]
    ),
    "pages": attention_sample(attention_over_pages, lambda size: [(1, size, 1, 8)]),
    "scan": Sample(structjit.linear_recurrence, lambda size: [(3, size), (3, size)]),
    "scan with state": Sample(scan_with_state, lambda size: [(2, size, 4), (4,), (4,)]),
    "packed scan": Sample(packed_scan, lambda size: [(3, size), (3, size), (2, 3)]),
    "associative scan": Sample(affine_scan, lambda size: [(3, size), (3, size)], (0, 1)),
    "lfilter": Sample(direct_filter, lambda size: [(2, size), (2, 3), (2,), (2, 2)]),
    "sosfilt": Sample(cascaded_filter, lambda size: [(size, 2), (2, 6), (2, 2, 2)]),
    "causal convolution": attention_sample(
        packed_convolution, lambda size: [(1, size, 4), (4, 3), (4,), (2, 2, 4)]
    ),
    "selective scan": attention_sample(
        gated_selective_scan,
        lambda size: [
            *[(1, size, 2), (1, size, 2), (2, 3), (1, size, 3), (1, size, 3)],
            *[(2,), (1, size, 2), (2,), (1, 2, 3)],
        ],
    ),
    "linear attention": attention_sample(
        gated_delta_rule, lambda size: [*[(1, size, 1, 2)] * 3, (1, size, 1), (1, size, 1)]
    ),
    "ssd": attention_sample(
        gated_ssd,
        lambda size: [
            *[(1, size, 2, 1), (1, size, 2), (2,), (1, size, 1, 2), (1, size, 1, 2)],
            *[(2,), (1, size, 2, 1), (1, 2, 1, 1)],
        ],
    ),
    "steps": Sample(scan_with_decays_from_steps, lambda size: [(size, 4)]),
    "kernel": Sample(scan_with_decays_from_a_kernel, lambda size: [(size, 4)]),
    "butterfly": Sample(
        butterfly_with_bias, lambda size: [(2, 1, 3, 4, 2, 2), (size, 1, 6), (2, 5)]
    ),
    "butterfly_linear": Sample(
        butterfly_linear, lambda size: [(size, 2, 3), (2, 1, 2, 2, 2, 2), (6,)]
    ),
    "blockdiag": Sample(structjit.blockdiag_multiply, lambda size: [(size, 6), (2, 4, 3)]),
    "monarch": Sample(monarch_with_bias, lambda size: [(size, 6), (2, 4, 3), (4, 3, 2), (12,)]),
    "monarch_keeping": Sample(
        monarch_keeping, lambda size: [(size, 6), (2, 4, 3), (4, 3, 2), (12,)]
    ),
    "epilogue": Sample(
        gated_residual, lambda size: [(size, 6), (2, 4, 3), (8,), (size, 8)], (0, 1, 2, 3)
    ),
    "fused epilogues": SparseSample(fused_epilogues, lambda size: [(size, 4)]),
    "hadamard of 12": Sample(paley_and_own_factor, lambda size: [(12, size)]),
    "hadamard": Sample(
        partial(structjit.hadamard_transform, normalize=True), lambda size: [(size, 8)]
    ),
    "spmm": SparseSample(spmm_with_bias, lambda size: [(21, size), (3, 16, 16), (19, 1)]),
    "spmv": SparseSample(transposed_spmv, lambda size: [(19,), (3, 16, 16)]),
    "sparse_linear": SparseSample(sparse_linear, lambda size: [(size, 2, 21), (3, 16, 16), (19,)]),
    "sampled_product": SparseSample(
        structjit.sampled_product, lambda size: [(19, size), (21, size)]
    ),
    "diag_mult": Sample(
        partial(structjit.diag_mult, shift_subdiag=2, shift_v=-1), lambda size: [(size,), (3, size)]
    ),
}


class OutputOfLRU(nn.LRU):
    def forward(self, x):
        return super().forward(x)[0]


#: Each makes a layer that takes a tensor of LAYER_INPUT.
LAYERS = {
    "low displacement rank": lambda: torch.nn.Sequential(
        *(nn.StructuredLinear(kind, layer_size=16) for kind in ("f", "lr", "h", "v", "tdc"))
    ),
    "minGRU": partial(MinGRU, 16),
    "HyenaFilter": partial(nn.HyenaFilter, 12, seq_len=16, bidirectional=True),
    "LRU": partial(OutputOfLRU, 16, 16, batch_first=True, kind_C="circulant", r_max=0.9),
    "Butterfly": partial(nn.Butterfly, 16, 16),
    "ButterflyBmm": partial(nn.ButterflyBmm, 16, 16, 12),
    "MonarchLinear": lambda: torch.nn.Sequential(
        nn.MonarchLinear(16, 21), nn.BlockdiagLinear(21, 16, shuffle=True)
    ),
    "SparseLinear": lambda: torch.nn.Sequential(
        nn.SparseLinear(16, 64, tile=16), torch.nn.GELU(), nn.SparseLinear(64, 16, tile=1)
    ),
    "ButterflyBase4": lambda: torch.nn.Sequential(nn.Butterfly(16, 32), nn.ButterflyBase4(32, 16)),
}
LAYER_INPUT = (4, 12, 16)
