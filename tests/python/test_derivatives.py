"""The derivatives of every sample, in each of PyTorch's ways to take them."""

import warnings
from functools import partial

import pytest
import torch
from torch.autograd import forward_ad

import structjit
from sample_checks import assert_same, exported, loss
from samples import SAMPLES, Sample, scan_with_state
from structjit._butterfly import MULTIPLY


def check_by_differences(check, function, tensors, **options):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*not a double precision")
        assert check(function, tensors, **options)


def test_gradcheck(device, sample):
    check_by_differences(
        torch.autograd.gradcheck,
        sample,
        sample.tensors(device, sample.widest),
        **sample.differences,
    )


def smooth_tensors(sample, device):
    """Only those with every derivative need one."""
    tensors = sample.tensors(device, sample.widest, size=3)
    if len(sample.first_order) == len(tensors):
        pytest.skip("it has first derivatives only")
    return [t.detach() if i in sample.first_order else t for i, t in enumerate(tensors)]


def test_forward_mode_and_second_derivatives(device, sample):
    tensors = smooth_tensors(sample, device)
    options = {"fast_mode": sample.widest is torch.float64, **sample.differences}
    check_by_differences(
        torch.autograd.gradcheck,
        sample,
        tensors,
        check_forward_ad=True,
        check_backward_ad=False,
        **options,
    )
    check_by_differences(
        torch.autograd.gradgradcheck, sample, tensors, check_fwd_over_rev=True, **options
    )


def test_every_way_to_a_hessian_product_agrees(device, sample):
    tensors = smooth_tensors(sample, device)
    moving = [tensor for tensor in tensors if tensor.requires_grad]
    direction = tuple(torch.randn_like(tensor) for tensor in moving)
    zero = moving[0].new_zeros(())

    def along(step):
        steps = iter(direction)
        return loss(
            sample(*(t.detach() + step * next(steps) if t.requires_grad else t for t in tensors))
        )

    def forward(function):
        return lambda step: torch.func.jvp(function, (step,), (torch.ones_like(step),))[1]

    expected, *others = (
        outer(inner(along))(zero)
        for outer in (torch.func.grad, forward)
        for inner in (torch.func.grad, forward)
    )
    torch.testing.assert_close(others, [expected] * 3, rtol=1e-4, atol=1e-5)


COMPLEX = {
    "scan": Sample(scan_with_state, SAMPLES["scan with state"].shapes),
    "butterfly": SAMPLES["butterfly"],
    "base 4": Sample(
        lambda twiddle, x: MULTIPLY.call(twiddle, x, base4=True, output_size=8),
        lambda size: [(1, 2, 3, 4, 2, 2), (size, 1, 8)],
    ),
    "monarch": SAMPLES["monarch"],
    "diag_mult": SAMPLES["diag_mult"],
}


@pytest.mark.parametrize("name", COMPLEX)
def test_complex_forward_mode_and_second_derivatives(device, name):
    sample = COMPLEX[name]
    tensors = sample.tensors(device, torch.complex128, size=3)
    assert torch.autograd.gradcheck(sample, tensors, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(sample, tensors, check_fwd_over_rev=True, fast_mode=True)


def test_a_gradient_penalty_reaches_a_subdiagonal(device):
    def penalty(subdiag, v, w):
        (grad_w,) = torch.autograd.grad(
            structjit.krylov_multiply(subdiag, v, w).square().sum(), w, create_graph=True
        )
        return grad_w.square().sum()

    assert torch.autograd.gradcheck(penalty, SAMPLES["krylov"].tensors(device, torch.float64, 2))


def test_any_other_derivative_is_an_error(device, sample):
    for position in sample.first_order:
        tensors = sample.tensors(device)
        (grad,) = torch.autograd.grad(loss(sample(*tensors)), tensors[position], create_graph=True)
        with pytest.raises(NotImplementedError, match="first derivatives only"):
            grad.square().sum().backward()
        own = tensors[position].detach()
        with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="no forward-mode"):
            sample(*tensors[:position], forward_ad.make_dual(own, own), *tensors[position + 1 :])


def test_forward_mode_is_the_same_when_compiled_or_exported(device, sample):
    first, *others = tensors = [tensor.detach() for tensor in sample.tensors(device)]

    def tangent(function):
        # The sum would give a tangent of its own to a result that had lost ours.
        return torch.func.jvp(lambda t: loss(function(t, *others)) + t.sum(), (first,), (first,))

    compiled = torch.compile(lambda: tangent(sample), backend="aot_eager")
    for call in (compiled, lambda: tangent(exported(sample, tensors))):
        if 0 in sample.first_order:
            with pytest.raises(RuntimeError, match="no forward-mode"):
                call()
        else:
            assert_same(call(), tangent(sample))


def test_a_gradient_by_torch_func_is_compiled(device, sample):
    tensors = sample.tensors(device)
    gradient = torch.func.grad(lambda tensors: loss(sample(*tensors)))
    compiled = torch.compile(gradient, fullgraph=True, backend="aot_eager")
    expected = torch.autograd.grad(loss(sample(*tensors)), tensors)
    grads = compiled(tensors)
    assert_same(grads, expected)
    if sample.first_order:
        with pytest.raises(NotImplementedError, match="first derivatives only"):
            loss(grads).backward()


def test_batched_gradients_and_jacobians(device, sample):
    tensors = sample.tensors(device)
    results = sample(*tensors)
    grads = [torch.randn(2, *result.shape, device=device) for result in results]
    batched = torch.autograd.grad(results, tensors, grads, retain_graph=True, is_grads_batched=True)
    expected = torch.autograd.grad(results, tensors, [grad[1] for grad in grads])
    assert_same([grad[1] for grad in batched], expected)

    def two_outputs(*tensors):
        return sample(*tensors)[0].flatten()[-2:]

    jacobian = partial(torch.autograd.functional.jacobian, two_outputs, tuple(tensors))
    assert_same(jacobian(vectorize=True), jacobian())
