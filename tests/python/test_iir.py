"""`lfilter` and `sosfilt`, against SciPy's."""

import numpy as np
import pytest
import torch
from scipy import signal

import structjit
from support import exact, type_name

RANDOM = np.random.default_rng


def error(values, expected):
    return np.linalg.norm(values - expected) / np.linalg.norm(expected)


def as_numpy(array):
    return exact(array).numpy()


DESIGNS = {
    "butterworth low-pass": signal.butter(8, 0.001, output="sos"),
    "butterworth band-pass": signal.butter(8, (0.002, 0.004), "band", output="sos"),
    "butterworth high-pass": signal.butter(16, 0.001, "high", output="sos"),
    "elliptic low-pass": signal.ellip(16, 0.1, 80, 0.001, output="sos"),
    "elliptic band-pass": signal.ellip(12, 0.5, 70, (0.01, 0.012), "band", output="sos"),
}


def signals(dtype, length=1 << 17):
    """Noise, noise on an offset, a sweep, two constants and an impulse."""
    noise, t = RANDOM(0).standard_normal((2, length)), np.arange(length)
    sweep, ones = np.sin(t * t * 0.05 / length), np.ones(length)
    return np.stack([noise[0], noise[1] + 10, sweep, ones, 0.37 * ones, t == 100]).astype(dtype)


def assert_as_accurate(arrays, name, coefficients, dtype):
    given = [*(own.astype(dtype) for own in coefficients), signals(dtype)]
    theirs = getattr(signal, name)
    expected = theirs(*(own.astype(np.longdouble) for own in given))
    ours = as_numpy(getattr(structjit, name)(*map(arrays.make, given)))
    for own, plain, row in zip(ours, theirs(*given), expected, strict=True):
        assert error(own, row) <= 2 * error(plain, row)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", DESIGNS)
def test_narrow_sections_are_within_twice_the_error_of_scipy(arrays, name, dtype):
    assert_as_accurate(arrays, "sosfilt", [DESIGNS[name]], dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("band", ["low", "high"])
@pytest.mark.parametrize("order", [2, 4, 16])
def test_wide_sections_are_within_twice_the_error_of_scipy(arrays, order, band, dtype):
    """SciPy's roundings happen to cancel on a constant for some of these."""
    for cut_off in (0.1, 0.3, 0.6):
        sos = signal.butter(order, cut_off, band, output="sos")
        assert_as_accurate(arrays, "sosfilt", [sos], dtype)


@pytest.mark.parametrize(
    ("dtype", "cut_off"),
    [("float32", 0.2), ("float32", 0.02), ("float64", 0.01), ("float64", 1e-3)],
)
def test_a_narrow_direct_form_is_within_twice_the_error_of_scipy(arrays, dtype, cut_off):
    assert_as_accurate(arrays, "lfilter", signal.ellip(4, 1, 60, cut_off), dtype)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_any_axis_with_states(arrays, axis):
    x, sos = RANDOM(1).standard_normal((19, 3, 700)), signal.butter(4, 0.3, output="sos")
    shape = [2 if i == axis % 3 else own for i, own in enumerate(x.shape)]
    zi = RANDOM(2).standard_normal((2, *shape))
    calls = {"sosfilt": ((sos,), zi), "lfilter": (([1.0, 0.5], [2.0, -1, 0.4]), zi[0])}
    for name, (coefficients, state) in calls.items():
        ours = getattr(structjit, name)(*coefficients, arrays.make(x), axis, arrays.make(state))
        theirs = getattr(signal, name)(*coefficients, x, axis, state)
        for own, expected in zip(ours, theirs, strict=True):
            assert error(as_numpy(own), expected) < 1e-14


def test_each_channel_has_its_own_filter_and_a_state_broadcasts(arrays):
    bank = np.stack([signal.butter(4, cut_off, output="sos") for cut_off in (0.1, 0.3, 0.6)])
    x, zi = RANDOM(3).standard_normal((2, 700, 3)), RANDOM(4).standard_normal((2, 1, 2, 1))
    y, zf = structjit.sosfilt(bank, arrays.make(x), 1, arrays.make(zi))
    for channel, sos in enumerate(bank):
        expected = signal.sosfilt(sos, x[..., channel], 1, zi[..., 0].repeat(2, 1))
        for own, theirs in zip((y, zf), expected, strict=True):
            assert error(as_numpy(own)[..., channel], theirs) < 1e-14


def test_an_unstable_filter_gives_what_scipy_gives(arrays):
    x = np.zeros((2, 30000), "float32")
    x[1, 29000:] = 1
    b, a = np.float32([1, 0.5]), np.float32([1, -1.5])
    y = as_numpy(structjit.lfilter(b, a, arrays.make(x)))
    assert np.isinf(y[1, -1])
    np.testing.assert_array_equal(y, signal.lfilter(b, a, x))


def test_types_follow_scipy(arrays):
    x = arrays.make(np.float32([1, 2, 3]))
    assert type_name(structjit.lfilter(np.float32(2), np.float32([1]), x)) == "float32"
    assert type_name(structjit.lfilter([0.5], [1], x)) == "float64"
    assert structjit.sosfilt([1, 0, 0, 2, -2, 0], x).tolist() == [0.5, 1.5, 3]


def test_a_signal_may_be_a_list(cpu):
    assert structjit.lfilter([1], [1, -1], [1, 2, 3]).tolist() == [1, 3, 6]


@pytest.mark.parametrize("length", [0, 1, 6])
def test_gradients_of_more_sections_than_one_pass_takes(device, length):
    sos = 0.2 * torch.rand(9, 6, dtype=torch.float64) + torch.tensor([1, 0, 0, 1, 0, 0])
    x, zi = (torch.rand(shape, dtype=torch.float64) for shape in ((2, length), (9, 2, 2)))
    for needs_sos in (False, True):
        tensors = [own.to(device).detach().requires_grad_() for own in (sos, x, zi)]
        tensors[0].requires_grad_(needs_sos)
        assert torch.autograd.gradcheck(
            lambda sos, x, zi: structjit.sosfilt(sos, x, zi=zi), tensors, fast_mode=True
        )


def test_higher_derivatives_and_vmap_without_a_state(device):
    sos = 0.2 * torch.rand(2, 2, 6, dtype=torch.float64) + torch.tensor([1, 0, 0, 2, 0, 0])
    x = torch.rand(3, 2, 5, dtype=torch.float64)
    sos, x = (own.to(device).requires_grad_() for own in (sos, x))
    assert torch.autograd.gradgradcheck(
        structjit.sosfilt, (sos, x), check_fwd_over_rev=True, fast_mode=True
    )
    mapped = torch.vmap(lambda own: structjit.sosfilt(sos, own, axis=1))(x)
    torch.testing.assert_close(mapped, structjit.sosfilt(sos, x))


@pytest.mark.parametrize("shape", [(0, 700), (3, 0)])
def test_empty_data_gives_coefficients_a_gradient_of_0(device, shape):
    b, a = (torch.ones(3, device=device, requires_grad=True) for _ in range(2))
    y = structjit.lfilter(b, a, torch.ones(shape, device=device))
    assert y.shape == shape
    assert [own.tolist() for own in torch.autograd.grad(y.sum(), (b, a))] == [[0, 0, 0]] * 2


def test_the_cpu_rounds_as_scipy_does(cpu):
    x, sos = signals("float32", 3000), DESIGNS["elliptic band-pass"].astype("float32")
    np.testing.assert_array_equal(structjit.sosfilt(sos, x), signal.sosfilt(sos, x))


ONES = np.ones((2, 5))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: structjit.lfilter(np.ones(34), 1, ONES), "at most 33"),
        (lambda: structjit.lfilter([], 1, ONES), "at least one coefficient"),
        (lambda: structjit.lfilter(1, [0, 1], ONES), r"a\[..., 0\] has a 0"),
        (lambda: structjit.lfilter(np.ones((3, 2)), 1, ONES), "must broadcast"),
        (lambda: structjit.lfilter([1, 1], 1, ONES, zi=np.ones((2, 2))), "the filter's order"),
        (lambda: structjit.lfilter(1, 1, ONES, axis=2), "axis"),
        (lambda: structjit.lfilter(1j, 1, ONES), "only real numbers"),
        (lambda: structjit.sosfilt(np.ones((2, 5)), ONES), r"\[sections, 6\]"),
        (lambda: structjit.sosfilt(np.ones((65, 6)), ONES), "from 1 to 64"),
        (
            lambda: structjit.sosfilt(np.ones((2, 6)), ONES, zi=np.ones((2, 2))),
            "zi has .* the sections",
        ),
        (lambda: structjit.lfilter([1, 2], 1, ONES, zi=np.ones((7, 7))), r"zi has shape \[7, 7\]"),
        (lambda: structjit.lfilter([1, 2], 1, ONES, 5, np.ones((7, 7))), "axis is 5"),
    ],
)
def test_bad_arguments_are_explained(call, words):
    with pytest.raises((ValueError, TypeError), match=words):
        call()
