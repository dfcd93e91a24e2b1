"""Traced score and mask functions, against the same Python on float64 tensors."""

import functools
import math
import pickle
import random
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from torch.nn import functional

import mask_gallery
import structjit
from attention_reference import random_inputs
from structjit import BlockMask, UserFunction, attention
from support import assert_accurate, exact


def grid(batch, heads, queries, keys):
    return torch.meshgrid(*map(torch.arange, (batch, heads, queries, keys)), indexing="ij")


def plain(q, k, v, score_mod=None, mask_mod=None):
    k, v = (tensor.repeat_interleave(q.shape[1] // k.shape[1], 1) for tensor in (k, v))
    scores = q @ k.mT / math.sqrt(q.shape[-1])
    positions = grid(*scores.shape)
    torch.set_default_dtype(torch.float64)
    try:
        scores = scores if score_mod is None else score_mod(scores, *positions)
    finally:
        torch.set_default_dtype(torch.float32)
    seen = scores > -math.inf if mask_mod is None else mask_mod(*positions) & (scores > -math.inf)
    weights = scores.where(seen, -1e300).softmax(-1) * seen
    return weights @ v


def check(make_mod, captures, q, k, v, call=attention, **options):
    """`make_mod` takes the captures, and gives the score's function."""
    leaves = [t.detach().requires_grad_(t.is_floating_point()) for t in (q, k, v, *captures)]
    wide = [exact(t).requires_grad_() if t.requires_grad else t.cpu() for t in leaves]
    out = call(*leaves[:3], score_mod=make_mod(*leaves[3:]), **options)
    expected = plain(*wide[:3], make_mod(*wide[3:]))
    assert_accurate(out, expected)
    grad = torch.randn_like(out)
    found, needed = (
        torch.autograd.grad(
            result, [t for t in own if t.requires_grad], seed, materialize_grads=True
        )
        for result, own, seed in ((out, leaves, grad), (expected, wide, exact(grad)))
    )
    for pair in zip(found, needed, strict=True):
        assert_accurate(*pair, dtype=str(q.dtype).removeprefix("torch."))


def relative_bias(table, gain):
    return lambda score, b, h, i, j: score * gain + table[h, i - j]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_learned_table_and_a_learned_gain(device, dtype):
    captures = torch.randn(4, 220, device=device).to(dtype), torch.tensor(0.8, device=device)
    check(relative_bias, captures, *random_inputs(device, dtype, 130, 90))


@pytest.mark.parametrize("d", [64, 128])
def test_a_table_of_clipped_distances(device, d):
    def clipped(table):
        return lambda score, b, h, i, j: score + table[h, (j - i).clamp(-90, 70)]

    table = torch.randn(2, 161, device=device)
    check(clipped, (table,), *random_inputs(device, torch.float16, 256, 300, 2, 1, d))


SMOOTH = [
    torch.tanh,
    torch.sigmoid,
    torch.sin,
    torch.cos,
    torch.erf,
    functional.gelu,
    functional.silu,
    functional.softplus,
    functional.logsigmoid,
    functools.partial(functional.gelu, approximate="tanh"),
    lambda x: (1 + x * x).log(),
    lambda x: x.square().log1p(),
    lambda x: (2 + x**2).rsqrt(),
    lambda x: (1 + x**2) ** 0.3,
    lambda x: 2 ** x.tanh(),
    lambda x: torch.expm1(-x * x),
    lambda x: -x / 3,
]
JOINS = [
    lambda x, y: x + y,
    lambda x, y: 0.5 - x - y,
    lambda x, y: x * y.tanh(),
    lambda x, y: x / (2 + y.sin()),
    torch.logaddexp,
]


def random_function(seed):
    """Branches depend only on positions, where rounding cannot choose the other side."""

    def make(table, gain, groups):
        def function(score, b, h, i, j):
            draw = random.Random(seed)

            def index():
                n = draw.randint(2, 9)
                return draw.choice(
                    [
                        lambda: (i - j) // n,
                        lambda: (j - 3 * i) % -n,
                        lambda: abs(i - j).clamp(max=n),
                        lambda: groups[j] + b,
                        lambda: (i ^ j) >> 2,
                        lambda: torch.fmod(j - i, n),
                    ]
                )()

            def real(depth):
                if depth == 0:
                    leaves = [lambda: score, lambda: table[h, index()], lambda: gain[b, h] * score]
                    return draw.choice([*leaves, lambda: index() / 40])()
                kind = draw.randrange(3)
                if kind == 0:
                    return draw.choice(SMOOTH)(real(depth - 1))
                if kind == 1:
                    return draw.choice(JOINS)(real(depth - 1), real(depth - 1))
                return torch.where((index() > 1) | ~(i != j), real(depth - 1), real(depth - 1))

            return real(3) + score * gain[b, h] + table[h, j]

        return function

    return make


@pytest.mark.parametrize("seed", range(6))
def test_seeded_random_functions(device, seed):
    dtype = torch.float16 if device == "cuda" and seed % 2 else torch.float32
    table, gain = torch.randn(4, 80, device=device), torch.rand(2, 4, device=device)
    groups = torch.randint(0, 9, (80,), device=device)
    groups = groups if seed == 0 else groups.int()
    check(random_function(seed), (table, gain, groups), *random_inputs(device, dtype, 70, 77))


def test_every_operation_on_its_own(cpu):
    """Each key takes one operation, so one kernel holds them all."""
    operations = [
        *SMOOTH,
        torch.abs,
        torch.relu,
        functional.leaky_relu,
        lambda x: x.clamp(-0.5, 0.4),
        lambda x: torch.maximum(x, x * x) + torch.minimum(x, torch.tensor(0.2)),
        lambda x: x.floor() + x.ceil() + x.round() + x.trunc() + x.sign() * x,
        lambda x: x % 0.75 + x.detach() // 0.75,
        lambda x: (x.exp2() + 1).log2().sqrt() + (x.exp() + 1).log10().reciprocal().tanh(),
        lambda x: x * x.detach(),
        lambda x: x.masked_fill(x.isnan() | x.isinf() | ~x.isfinite(), 1),
        lambda x: x.where(x.long() ** 3 > 0, torch.full_like(x, 0.25)),
        lambda x: x * torch.div(x.int() - 7, 2, rounding_mode="trunc") / 4,
        lambda x: torch.where(torch.logical_xor(x > 0, x < 1), x, torch.zeros_like(x)),
    ]

    def each(score, b, h, i, j):
        result = score
        for key, operation in enumerate(operations):
            result = torch.where(j == key, operation(score), result)
        return result

    check(lambda: each, (), *random_inputs(cpu, queries=9, keys=len(operations)))


def test_a_score_of_minus_infinity_hides_a_key_or_a_whole_row(device):
    def hide(score, b, h, i, j):
        return torch.where((j < i) & (i != 40), score, -math.inf)

    check(lambda: hide, (), *random_inputs(device))


@pytest.mark.parametrize("fill", [-1e9, torch.finfo(torch.float32).min])
def test_a_row_that_a_finite_number_hides_has_the_right_gradients(device, fill):
    def left_padded(score, b, h, i, j):
        return torch.where((j <= i) & (j >= 4), score, fill)

    check(lambda: left_padded, (), *random_inputs(device))


def test_integers_do_not_overflow_at_32_bits(device):
    def hashed(score, b, h, i, j):
        mixed = i * 1103515245 + j * 12345 + (i << 28) + (j + 2000) ** 3 + 2**31 - 9
        return score + (mixed % 7) / 4 + (i + (2**31 - 1) > 0) * (j % 2)

    check(lambda: hashed, (), *random_inputs(device))


def documents(ids, window=50):
    return lambda b, h, i, j: (ids[b, i] == ids[b, j]) & (i >= j) & (i - j < window + h)


@pytest.mark.parametrize("block", [16, 128])
def test_a_mask_from_a_function(device, block):
    ids = (torch.rand(2, 300) < 0.01).cumsum(1)
    on_device = ids.to(device, copy=True)
    mask = BlockMask.from_function(documents(on_device), 2, 4, 290, 300, block)
    on_device.zero_()  # The mask has its own copy.
    seen = functional.pad(documents(ids)(*grid(2, 4, 290, 300)), (0, -300 % block, 0, -290 % block))
    kept = seen.unflatten(3, (-1, block)).unflatten(2, (-1, block)).any(5).any(3)
    assert np.array_equal(mask.to_blocks(), kept)

    inputs = [t.requires_grad_() for t in random_inputs(device, queries=290, keys=300)]
    wide = [exact(t).requires_grad_() for t in inputs]
    expected = plain(*wide, mask_mod=documents(ids))
    out = attention(*inputs, mask=mask)
    assert_accurate(out, expected)
    grad = torch.randn_like(out)
    gradients = (
        torch.autograd.grad(out, inputs, grad),
        torch.autograd.grad(expected, wide, exact(grad)),
    )
    for pair in zip(*gradients, strict=True):
        assert_accurate(*pair)
    assert_accurate(attention(*inputs, mask=pickle.loads(pickle.dumps(mask))), expected)


@pytest.mark.parametrize("block", [16, 64])
def test_more_partial_blocks_than_a_mask_keeps_the_bits_of(device, block):
    def dilated(b, h, i, j):
        return (i + 2 * j) % 5 == 0

    length, dtype = 18 * block - 3, torch.float16 if device == "cuda" else torch.float32
    mask = BlockMask.from_function(dilated, 1, 1, length, length, block, device=device)
    inputs = [t[:1].requires_grad_() for t in random_inputs(device, dtype, length, length, 1, 1)]
    wide = [exact(t).requires_grad_() for t in inputs]
    out, expected = attention(*inputs, mask=mask), plain(*wide, mask_mod=dilated)
    assert_accurate(out, expected)
    gradients = torch.autograd.grad(out.sum(), inputs), torch.autograd.grad(expected.sum(), wide)
    for pair in zip(*gradients, strict=True):
        assert_accurate(*pair)


def test_every_kind_of_array(arrays):
    q, k, v = (arrays.random((2, 2, 40, 16), seed=seed) for seed in range(3))
    table, ids = (
        arrays.random((2, 80)),
        arrays.make(np.arange(80, dtype=np.uint8).reshape(2, 40) // 9),
    )

    def biased(table, where):
        return lambda score, b, h, i, j: where(j > 1, score, 2 * score) + table[h, i - j]

    mask = BlockMask.from_function(documents(ids), 2, 2, 40, 40, 16)
    out = attention(
        q,
        k,
        v,
        mask=mask,
        score_mod=biased(table, torch.where if arrays.module is torch else np.where),
    )
    assert type(out) is type(q)
    functions = biased(exact(table), torch.where), documents(exact(ids))
    assert_accurate(out, plain(*map(exact, (q, k, v)), *functions))


def test_cpp_text_from_python(device):
    def as_text(table, gain):
        if table.dtype == torch.float64:
            return relative_bias(table, gain)
        code = "return score * gain() * one + table(h, i - j + none);"
        return UserFunction(code, none=0, table=table, one=1.0, gain=gain)

    captures = torch.randn(4, 140, device=device), torch.tensor(0.8, device=device)
    check(as_text, captures, *random_inputs(device))
    with pytest.raises(structjit.Error, match=r"score_mod[:(]2"):
        attention(*random_inputs(device), score_mod=UserFunction("\nreturn scare;"))


def test_new_values_and_sizes_cost_no_compile(device):
    q, k, v = random_inputs(device)

    def run(offset, width, slope):
        table = torch.randn(width)

        def shifted(table):
            return lambda score, b, h, i, j: score + table[(i + offset) % width] * j * slope

        out = attention(q, k, v, score_mod=shifted(table.to(device)))
        assert_accurate(out, plain(*map(exact, (q, k, v)), shifted(exact(table))))

    run(0, 5, 0.01)
    compiles = structjit.stats()["compiles"]
    run(1, 1, 0.0)
    run(-1000, 64, 0.02)
    assert structjit.stats()["compiles"] == compiles


def test_captured_gradients_repeat_in_deterministic_mode(device):
    torch.use_deterministic_algorithms(True)
    q, k, v = random_inputs(device, queries=300, keys=300)
    table = (torch.randn(7, device=device) * 3).requires_grad_()

    def gradient():
        out = attention(q, k, v, score_mod=lambda s, b, h, i, j: s + table[(i - j) % 7])
        return torch.autograd.grad(out.square().sum(), table)[0]

    first = gradient()
    assert all(torch.equal(gradient(), first) for _ in range(5))
    check(lambda own: lambda s, b, h, i, j: s + own[(i - j) % 7], (table,), q, k, v)


def test_it_compiles_as_one_graph(device):
    def compiled(q, k, v, score_mod):
        return torch.compile(attention, fullgraph=True, backend="aot_eager")(
            q, k, v, score_mod=score_mod
        )

    captures = torch.randn(4, 140, device=device), torch.tensor(0.8, device=device)
    check(relative_bias, captures, *random_inputs(device), call=compiled)


TABLE = torch.zeros(3, 3)
SPECTRUM = torch.zeros(3, dtype=torch.complex64)


@pytest.mark.parametrize(
    ("function", "error", "words"),
    [
        (lambda s, b, h, i, j: s if i > j else 0, TypeError, "branches"),
        (lambda s, b, h, i, j: max(s, 0), TypeError, "branches"),
        (lambda s, b, h, i, j: math.exp(s), TypeError, "math module"),
        (lambda s, b, h, i, j: [1.0, 2.0][h], TypeError, "Python int"),
        (lambda s, b, h, i, j: torch.lgamma(s), NotImplementedError, "uses lgamma"),
        (lambda s, b, h, i, j: s.cumsum(0), NotImplementedError, "uses cumsum"),
        (lambda s, b, h, i, j: torch.add(s, 1, alpha=2), TypeError, "gives add .*alpha"),
        (lambda s, i, j: s, TypeError, r"must take \(score, b, h, i, j\)"),
        (lambda s, b, h, i, j: i > j, TypeError, "returns a boolean"),
        (lambda s, b, h, i, j: TABLE[900, j], IndexError, "index 900"),
        (lambda s, b, h, i, j: s + TABLE, ValueError, "whole array"),
        (lambda s, b, h, i, j: s + TABLE[h], ValueError, "one for each axis"),
        (lambda s, b, h, i, j: TABLE[h, i, j], IndexError, "3 indices"),
        (lambda s, b, h, i, j: TABLE[h, s], TypeError, "not an integer"),
        (lambda s, b, h, i, j: SPECTRUM[h], TypeError, "complex64"),
        (lambda s, b, h, i, j: s + i // 0, ZeroDivisionError, "by 0"),
        (lambda s, b, h, i, j: None, TypeError, "returns None"),
        (lambda s, b, h, i, j: sum(torch.zeros(3)[h] for _ in range(9)), ValueError, "9 tensors"),
        ("return score;", TypeError, "UserFunction"),
    ],
)
def test_what_cannot_be_traced_is_named(cpu, function, error, words):
    with pytest.raises(error, match=words):
        attention(*random_inputs(cpu), score_mod=function)


def test_a_mask_serves_only_what_it_was_made_for(cpu):
    inputs = random_inputs(cpu)
    for extents, words in [
        ((1, 4, 70, 70), "reads b"),
        ((2, None, 70, 70), "reads h"),
        ((2, 4, 70, 69), "70 and 69"),
    ]:
        mask = BlockMask.from_function(lambda b, h, i, j: i + b > j + h, *extents, device=cpu)
        with pytest.raises(ValueError, match=words):
            attention(*inputs, mask=mask)
    with pytest.raises(ValueError, match="2\\^31"):
        BlockMask.from_function(lambda b, h, i, j: i > j, 1, 1, 2**29, 2**29)
    with pytest.raises(TypeError, match="must return a boolean"):
        BlockMask.from_function(lambda b, h, i, j: i / j, 1, 1, 8, 8)


def test_a_picture_shows_what_is_visible(cpu):
    mask = BlockMask.from_function(lambda b, h, i, j: i > j, 1, 1, 24, 24, 16, device=cpu)
    picture = ElementTree.fromstring(mask.to_svg(size=96))
    assert [picture.get(name) for name in ("width", "height", "viewBox")] == ["96", "96", "0 0 3 3"]
    assert {path.get("fill-opacity"): path.get("d") for path in picture[1:]} == {
        "0.5": "M0 0h1v1h-1zM1 1h1v1h-1zM2 2h1v1h-1z",
        "1": "M0 1h1v1h-1zM0 2h2v1h-2z",
    }
    assert 'viewBox="0 0 256 256"' in BlockMask.local(2**15, 100, 16).to_svg()


def test_the_gallery(cpu, tmp_path, capsys):
    mask_gallery.main([str(tmp_path / "masks.html")])
    errors = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()]
    assert len(errors) == (tmp_path / "masks.html").read_text().count("<svg") == 5
    assert max(errors) < 1e-5
