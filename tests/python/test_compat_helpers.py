"""The names that only `compat.torch_structured` has, and its functions' type promotion."""

import importlib
import math
from functools import partial

import numpy as np
import pytest
import scipy.linalg
import torch

from structjit import nn, special
from structjit.compat.torch_structured.butterfly import (
    butterfly_multiply,
    combine,
    complex_utils,
    multiply_base4,
    permutation,
)
from structjit.compat.torch_structured.butterfly.diagonal import Diagonal
from structjit.compat.torch_structured.monarch.blockdiag_multiply import (
    blockdiag_weight_to_dense_weight,
)
from structjit.compat.torch_structured.monarch.structured_linear import StructuredLinear
from structjit.compat.torch_structured.structured import circulant, fastfood, hadamard, toeplitz
from support import assert_accurate, exact, plain_butterfly


def peer(module):
    pytest.importorskip("torch_structured")
    return importlib.import_module(f"torch_structured.{module}")


def test_a_tensor_product_is_a_kronecker_product(device):
    across, down = torch.nn.Linear(3, 4, False), torch.nn.Linear(5, 2, False)
    x, matrix = torch.randn(6, 5, 3), torch.kron(exact(down.weight), exact(across.weight))
    y = combine.TensorProduct(map1=across, map2=down).to(device)(x.to(device))
    assert_accurate(y.flatten(1), exact(x).flatten(1) @ matrix.T)

    first, second = (nn.FixedPermutation(torch.randperm(n)) for n in (3, 5))
    flat = combine.permutation_kronecker(first, second)(x.flatten(1))
    assert flat.equal(combine.TensorProduct(first, second)(x).flatten(1))


def test_a_diagonal():
    given, x = torch.randn(3, 1), torch.randn(2, 3, 4, dtype=torch.complex128)
    layer = Diagonal(diagonal_init=given)
    assert layer(x).equal(x * given)
    assert layer.diagonal.data_ptr() != given.data_ptr()
    drawn = Diagonal(4, complex=True)
    assert (drawn.size, drawn.complex, drawn.diagonal.dtype) == (4, True, torch.complex64)
    assert list(drawn.state_dict()) == ["diagonal"]


def test_the_members_of_a_transform_have_its_classes():
    kinds = complex_utils.Real2Complex, nn.Butterfly, Diagonal, nn.Butterfly
    members = special.circulant(torch.randn(8))
    assert all(map(isinstance, members, (*kinds, complex_utils.Complex2Real)))
    assert isinstance(special.fft2d(4, 4)[1], combine.TensorProduct)


def test_the_complex_helpers():
    x, w = torch.randn(3, 4, requires_grad=True), torch.randn(4, 5, dtype=torch.complex64)
    z = complex_utils.complex_matmul(complex_utils.real2complex(x), w)
    assert_accurate(z, torch.complex(exact(x) @ exact(w.real), exact(x) @ exact(w.imag)))
    # An index that is taken twice gets both gradients.
    picked = complex_utils.index_last_dim(z, torch.tensor([2, 2, 0]))
    complex_utils.Complex2Real()(complex_utils.complex_reshape(picked, -1)).sum().backward()
    assert_accurate(x.grad, exact(2 * w[:, 2] + w[:, 0]).real.expand(3, 4))


def test_a_complex_linear_layer_is_its_one():
    layers = []
    for module in (complex_utils, peer("butterfly.complex_utils")):
        torch.manual_seed(1)
        layers.append(module.ComplexLinear(6, 5))
    x = torch.randn(3, 6, dtype=torch.complex64)
    assert_accurate(*(layer(x) for layer in layers))


@pytest.mark.parametrize("bits", [0, 1, 5])
def test_the_named_permutations(bits):
    n = 2**bits
    reversal = [int(f"{k:0{bits}b}"[::-1], 2) for k in range(n)]
    coarse_to_fine = sorted(range(n), key=lambda k: -(k & -k or n))
    for make, expected in (
        (permutation.bitreversal_permutation, reversal),
        (permutation.wavelet_permutation, coarse_to_fine),
    ):
        array, tensor = make(n), make(n, pytorch_format=True)
        assert (array.dtype, tensor.dtype) == (np.int64, torch.int64)
        assert array.tolist() == tensor.tolist() == expected


def test_a_permutation_as_a_matrix():
    order, x = torch.randperm(7).numpy(), np.arange(7) ** 2
    assert np.array_equal(x[order][permutation.invert(order)], x)
    assert permutation.invert(torch.tensor([1, 2, 0])).equal(torch.tensor([2, 0, 1]))
    right, left = (permutation.perm_vec_to_mat(order, side) for side in (False, True))
    assert np.array_equal(x @ right, x[order])
    assert np.array_equal(left @ x, x[order])
    assert np.array_equal(permutation.perm_mat_to_vec(right), order)
    assert np.array_equal(permutation.perm_mat_to_vec(left, left=True), order)


@pytest.mark.parametrize("log_k", [1, 2, 4])
@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
def test_a_step_is_read_from_its_matrix(log_k, dtype):
    step = torch.randn(8, 2, 2, dtype=dtype)
    matrix = nn.butterfly_factor_to_matrix(step, log_k - 1).numpy()
    assert permutation.matrix_to_butterfly_factor(matrix, log_k, True, True).equal(step)
    assert np.array_equal(permutation.matrix_to_butterfly_factor(matrix, log_k), exact(step))
    assert not permutation.is_butterfly_factor(matrix, 8)


@pytest.mark.parametrize("n", [1, 2, 8, 128])
def test_swaps_balance_a_permutation(n):
    for _ in range(5):
        order = torch.randperm(n).numpy()
        swaps, balanced = permutation.modular_balance(order)
        assert len(swaps) == math.log2(n)
        for step, swap in enumerate(swaps):
            assert set(swap ^ np.arange(n)) <= {0, n // 2 >> step}
            order = order[swap]
        assert np.array_equal(order, balanced)
        assert peer("butterfly.permutation").is_modular_balanced(balanced)
        assert permutation.is_modular_balanced(permutation.perm_vec_to_mat(balanced))
    assert not permutation.is_modular_balanced([0, 2, 1, 3])


@pytest.mark.parametrize("steps", [1, 2, 5])
@pytest.mark.parametrize("increasing", [False, True])
def test_the_product_in_base_4(device, steps, increasing):
    n = 2**steps
    twiddle = torch.randn(2, 3, steps, n // 2, 2, 2, device=device, requires_grad=True)
    x, wide = torch.randn(4, 2, n, device=device), exact(twiddle).requires_grad_()
    parts = multiply_base4.twiddle_base2_to_base4(twiddle, increasing)
    y = multiply_base4.butterfly_multiply_base4_torch(*parts, x, increasing, output_size=n - 1)
    expected = plain_butterfly(wide, exact(x), increasing)[..., :-1]
    assert_accurate(y, expected)
    y.sum().backward()
    expected.sum().backward()
    assert_accurate(twiddle.grad, wide.grad)


class Wide(StructuredLinear):
    """A user's layer, whose matrix is 8 x 8."""

    def __init__(self, *sizes):
        self.in_features_extended = 8
        super().__init__(*sizes)
        self.weight = torch.nn.Parameter(torch.empty(8, 8))
        self.reset_parameters()

    def set_weights_from_dense_init(self, dense_init_fn_):
        dense_init_fn_(self.weight)

    def forward_matmul(self, x):
        return self.postprocess(self.preprocess(x) @ self.weight.T)


def test_a_users_layer_on_its_base_class():
    layer, x = Wide(5, 3), torch.randn(4, 5)
    assert 0 < layer.weight.abs().max() <= 8**-0.5
    assert layer.convert_to_dense_weight().equal(layer.weight[:3, :5])
    assert_accurate(layer(x), exact(x) @ exact(layer.weight)[:3, :5].T + exact(layer.bias))
    assert issubclass(nn.MonarchLinear, StructuredLinear)


@pytest.mark.parametrize("name", ["BlockdiagLinear", "MonarchLinear"])
def test_a_dense_initialiser_gives_its_weights(name):
    module = peer(f"monarch.{name.removesuffix('Linear').lower()}_linear")
    ours, theirs = (getattr(owner, name)(10, 7, False) for owner in (nn, module))
    for layer in (ours, theirs):
        torch.manual_seed(1)
        layer.set_weights_from_dense_init(torch.nn.init.xavier_normal_)
    for pair in zip(ours.parameters(), theirs.parameters(), strict=True):
        assert_accurate(*pair)


def test_blocks_as_a_dense_matrix():
    blocks = torch.randn(3, 2, 4)
    expected = scipy.linalg.block_diag(*blocks.numpy())
    assert np.array_equal(blockdiag_weight_to_dense_weight(blocks), expected)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64, torch.int64])
@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (butterfly_multiply, [(1, 1, 3, 4, 2, 2), (3, 1, 8)]),
        (circulant.circulant_multiply, [(8,), (3, 8)]),
        (toeplitz.toeplitz_mult, [(2, 8), (2, 8), (3, 8)]),
        (toeplitz.toeplitz_krylov_multiply, [(2, 8), (3, 2, 8)]),
        (toeplitz.toeplitz_krylov_transpose_multiply, [(2, 8), (3, 8)]),
        (
            lambda s, g, b, x: fastfood.fastfood_multiply(s, g, b, torch.arange(8) ^ 5, x),
            [(8,), (8,), (8,), (3, 8)],
        ),
    ],
)
def test_its_functions_promote(device, function, shapes, dtype):
    *weights, x = (3 * torch.randn(shape, device=device) for shape in shapes)
    y = function(*weights, x.to(dtype))
    assert y.dtype is torch.promote_types(dtype, torch.float32)
    assert_accurate(y, function(*(tensor.double() for tensor in (*weights, x.to(dtype)))))


def test_the_hadamard_transform_of_complex_data(device):
    u = torch.randn(3, 16, dtype=torch.complex64, device=device)
    expected = exact(u) @ torch.tensor(scipy.linalg.hadamard(16, complex)) / 4
    assert_accurate(hadamard.hadamard_transform(u=u, normalize=True), expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (Diagonal, "needs its size"),
        (partial(Diagonal, 3, diagonal_init=torch.ones(4)), "size is 3"),
        (partial(Diagonal, complex=True, diagonal_init=torch.ones(4)), "diagonal_init is real"),
        (partial(permutation.bitreversal_permutation, 12), "n is 12"),
        (partial(permutation.invert, np.array([0, 0])), "each of 0 to 1 once"),
        (partial(permutation.modular_balance, [0, 2, 1]), "the length of v is 3"),
        (partial(permutation.perm_mat_to_vec, 2 * np.eye(2)), "a permutation matrix"),
        (partial(permutation.matrix_to_butterfly_factor, np.eye(4), 3), "from 1 to 2"),
        (partial(permutation.matrix_to_butterfly_factor, np.ones((4, 4)), 1, 0, 1), "outside"),
        (partial(multiply_base4.twiddle_base2_to_base4, torch.ones(2, 2)), r"shape \[2, 2\]"),
        (partial(multiply_base4.butterfly_multiply_base4_torch, *torch.ones(3, 2)), "shapes"),
        (partial(blockdiag_weight_to_dense_weight, torch.ones(2, 2)), r"needs \[k, q, p\]"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
