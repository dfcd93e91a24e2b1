"""The linear recurrence's values and gradients."""

import itertools
import math
import random

import numpy as np
import pytest
import torch

from structjit import linear_recurrence
from support import assert_accurate, exact, expected_recurrence, plain_recurrence


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex64", "complex128"])
def test_each_kind_of_array_comes_back_as_itself(arrays, dtype):
    x, c = arrays.random((3, 67), dtype), arrays.random((3, 67), dtype, seed=1)
    y = linear_recurrence(x, c)
    assert (type(y), y.dtype) == (type(x), x.dtype)
    assert y.__dlpack_device__() == x.__dlpack_device__()
    assert_accurate(y, expected_recurrence(x, c)[0])


def test_small_known_values(arrays):
    x, c = arrays.make(np.array([1.0, 2, 3])), arrays.make(np.array([5, 0.5, 2]))
    assert linear_recurrence(x, c).tolist() == [1, 2.5, 8]
    assert linear_recurrence(x, c, reverse=True).tolist() == [18.5, 3.5, 3]
    y, final = linear_recurrence(x, c, initial=x[1], return_final=True)
    assert (y.tolist(), final.tolist()) == ([11, 7.5, 18], 18)


def test_a_number_as_the_coefficient(arrays):
    for dtype in ("float16", "float32", "float64"):
        x = arrays.random((3, 300), dtype)
        y = linear_recurrence(x, 0.99)
        assert y.dtype == x.dtype
        assert_accurate(y, expected_recurrence(x, 0.99)[0])


def test_a_complex_pole_on_real_data(arrays):
    x, poles = arrays.random((3, 67)), arrays.random((3, 1), "complex64")
    for c in (poles, 0.5 + 0.75j):
        y = linear_recurrence(x, c)
        assert y.dtype == poles.dtype
        assert_accurate(y, expected_recurrence(x + 0j, c)[0])


def test_chunks_carry_a_float32_state_through_16_bit_data(arrays):
    x, c = arrays.random((2, 40, 8), "float16"), arrays.random((8,), seed=1)
    state = initial = arrays.random((2, 8), seed=2)
    expected, expected_final = expected_recurrence(x, c, initial, axis=1)
    for chunk in (slice(0, 16), slice(16, 16), slice(16, 40)):
        y, state = linear_recurrence(x[:, chunk], c, axis=1, initial=state, return_final=True)
        assert_accurate(y, expected[:, chunk])
    assert state.dtype == initial.dtype
    assert_accurate(state, expected_final)


@pytest.mark.parametrize("shape", [(0, 5), (5, 0), (0,)])
def test_empty_arrays(arrays, shape):
    y, final = linear_recurrence(arrays.random(shape), arrays.random(shape), return_final=True)
    assert y.shape == shape
    assert exact(final).equal(torch.zeros(shape[:-1], dtype=torch.float64))


def assert_gradients_match(x, c, initial, **options):
    """Checks both results, and the gradient of each input that asks for one."""
    given = {"x": x, "c": c, "initial": initial}
    wide = {k: v if v is None else exact(v).requires_grad_() for k, v in given.items()}
    results = linear_recurrence(**given, **options, return_final=True)
    expected = plain_recurrence(**wide, **options)
    grads = [torch.randn_like(result) for result in results]
    names = [name for name, tensor in given.items() if tensor is not None and tensor.requires_grad]
    results += torch.autograd.grad(results, [given[name] for name in names], grads)
    expected += torch.autograd.grad(expected, [wide[n] for n in names], [*map(exact, grads)])
    for result, reference in zip(results, expected, strict=True):
        assert_accurate(result, reference, str(x.dtype).removeprefix("torch."))


@pytest.mark.parametrize("seed", range(20))
def test_random_calls_match_the_plain_loop(device, seed):
    choose = random.Random(seed)
    dtype = [torch.float32, torch.float64, torch.float16, torch.bfloat16, torch.complex64][seed % 5]
    shape = [choose.choice([1, 3, 8]) for _ in range(choose.randint(1, 3))]
    axis = choose.randint(0, len(shape))
    state_shape = shape.copy()
    shape.insert(axis, choose.choice([2, 33, 200]))
    log_coefficients = choose.random() < 0.5

    def tensor(shape, broadcast):
        shape = [1 if broadcast and choose.random() < 0.3 else extent for extent in shape]
        wide = broadcast and dtype.itemsize == 2 and choose.random() < 0.5
        return 0.7 * torch.rand(shape, dtype=torch.float32 if wide else dtype, device=device)

    x, c, initial = tensor(shape, False), tensor(shape, True), tensor(state_shape, True)
    assert_gradients_match(
        x.requires_grad_(),
        (-c if log_coefficients else c).requires_grad_(choose.random() < 0.7),
        initial.requires_grad_() if choose.random() < 0.5 else None,
        axis=choose.choice([axis, axis - len(shape)]),
        reverse=choose.random() < 0.5,
        log_coefficients=log_coefficients,
    )


def test_broadcasting_along_every_other_axis(device):
    x = torch.randn(2, 3, 2, 3, 2, 3, 5, device=device, requires_grad=True)
    c = torch.rand(2, 1, 2, 1, 2, 1, 5, device=device, requires_grad=True)
    initial = torch.rand(3, 1, 3, 1, 3, device=device, requires_grad=True)
    assert_gradients_match(x, c, initial)
    assert_gradients_match(x, c.detach(), None)


def test_a_reset_in_log_space_has_finite_gradients(device):
    x = torch.ones(3, device=device, requires_grad=True)
    log_c = torch.tensor([0, -math.inf, 0], device=device, requires_grad=True)
    y = linear_recurrence(x, log_c, log_coefficients=True)
    y.sum().backward()
    assert (y.tolist(), x.grad.tolist(), log_c.grad.tolist()) == ([1, 1, 2], [1, 2, 1], [0, 0, 1])


def test_no_steps_pass_the_gradient_straight_to_the_initial_state(device):
    initial = torch.randn(3, device=device, requires_grad=True)
    c = torch.rand(3, 1, device=device, requires_grad=True)
    x = torch.empty(3, 0, device=device)
    linear_recurrence(x, c, initial=initial, return_final=True)[1].sum().backward()
    assert (initial.grad.tolist(), c.grad.tolist()) == ([1] * 3, [[0]] * 3)


def test_the_result_is_kept_only_for_the_gradient_of_c(device):
    x, c = torch.ones(3, device=device, requires_grad=True), torch.ones(3, device=device)
    linear_recurrence(x, c).mul_(2).sum().backward()
    assert x.grad.tolist() == [6, 4, 2]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        linear_recurrence(x, c.requires_grad_()).mul_(2).sum().backward()


@pytest.mark.parametrize(
    ("x_type", "c_type"),
    [
        (torch.bfloat16, torch.float32),
        (torch.float32, torch.float32),
        (torch.float32, torch.bfloat16),
        (torch.bfloat16, torch.float16),
    ],
)
def test_autocast_casts_nothing_down(device, x_type, c_type):
    x = torch.ones(2, 512, dtype=x_type, device=device)
    # As bfloat16, this would be 1.
    c = torch.full((2, 1), 0.999, dtype=c_type, device=device, requires_grad=True)
    with torch.autocast(device, torch.bfloat16):
        y = linear_recurrence(x, c)
    y.sum().backward()
    assert (y.dtype, c.grad.dtype) == (x_type, c_type)
    assert_accurate(y, expected_recurrence(x, c)[0])


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"c": (4,)}, ValueError, r"c has shape \[4\], which does not broadcast to \[4, 8\]"),
        ({"initial": (8,)}, ValueError, r"initial has shape \[8\], which does not broadcast"),
        ({"axis": 2}, ValueError, r"axis is 2, but x has shape \[4, 8\]"),
        ({"axis": -3, "return_final": True}, ValueError, "axis is -3"),
        ({"axis": 1.0}, TypeError, "'float' object cannot be interpreted as an integer"),
        ({"x": (), "c": ()}, ValueError, "with 0 axes"),
        ({"x": (1,) * 9}, ValueError, "at most 8 axes"),
    ],
)
def test_bad_shapes_and_axes_are_named(arrays, changes, error, message):
    given = {"x": (4, 8), "c": (8,)} | changes
    with pytest.raises(error, match=message):
        linear_recurrence(
            **{k: arrays.random(v) if isinstance(v, tuple) else v for k, v in given.items()}
        )


OFFSETS = [1, 1, 2, 6, 6, 9]


def one_by_one(x, c, initial, **options):
    """Time is the middle axis, of 10 steps."""
    y, finals = torch.zeros_like(x), []
    for index, (begin, end) in enumerate(itertools.pairwise(OFFSETS)):
        state = None if initial is None else initial[index]
        if begin < end:
            own = x[:, begin:end], c[:, begin:end]
            y[:, begin:end], state = plain_recurrence(*own, axis=1, initial=state, **options)
        finals.append(torch.zeros_like(x[:, 0]) if state is None else state)
    return y, torch.stack(finals)


def test_packed_sequences_of_each_kind_of_array(arrays):
    x, c, initial = (arrays.random(shape) for shape in ((2, 10, 3), (2, 10, 3), (5, 2, 3)))
    offsets = arrays.make(np.array(OFFSETS))
    results = linear_recurrence(x, c, axis=1, initial=initial, offsets=offsets, return_final=True)
    for result, expected in zip(results, one_by_one(*map(exact, (x, c, initial))), strict=True):
        assert_accurate(result, expected)


@pytest.mark.parametrize(("reverse", "with_initial"), [(False, False), (True, True)])
def test_packed_sequences_have_every_derivative(device, reverse, with_initial):
    shapes = [(2, 10, 3), (1, 10, 3), (5, 2, 3)][: 2 + with_initial]
    inputs = [-torch.rand(own, dtype=torch.float64, device=device) for own in shapes]
    options = {"reverse": reverse, "log_coefficients": reverse}
    offsets = torch.tensor(OFFSETS, device=device)

    def packed(x, c, initial=None):
        return linear_recurrence(
            x, c, axis=1, initial=initial, offsets=offsets, return_final=True, **options
        )

    def derivatives(function):
        def loss(*own):
            return sum(result.sin().sum() for result in function(*own))

        gradient = torch.func.grad(loss, tuple(range(len(inputs))))
        first, second = torch.func.jvp(gradient, tuple(inputs), tuple(t.cos() for t in inputs))
        return *first, *second

    expected = derivatives(lambda x, c, initial=None: one_by_one(x, c, initial, **options))
    for result, own in zip(derivatives(packed), expected, strict=True):
        assert_accurate(result, own)


def test_bad_packed_arguments_are_named(cpu):
    x, offsets = torch.ones(3, 4), torch.tensor([0, 1, 4])
    for change, message in (
        ({"offsets": offsets[:1]}, r"needs \[sequences \+ 1\]"),
        ({"offsets": offsets.flip(0)}, r"offsets\[1\] is 1, but must be from 4"),
        ({"offsets": offsets.float()}, "offsets holds float32"),
        ({"initial": torch.ones(3, 2)}, "initial .* the sequences, and then"),
    ):
        with pytest.raises((TypeError, ValueError), match=message):
            linear_recurrence(x, x, **{"offsets": offsets} | change)


def test_packed_sequences_with_many_batch_axes(cpu):
    x, c = torch.rand(2, 10, 3, 2, 3), torch.rand(2, 10, 1, 2, 1)
    y = linear_recurrence(x, c, axis=1, offsets=torch.tensor(OFFSETS))
    assert_accurate(y, one_by_one(exact(x), exact(c), None)[0])
