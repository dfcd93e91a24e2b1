"""The matrix of a butterfly factor, and block-diagonal layouts."""

import itertools

import pytest
import torch

from structjit import nn


# A rounded logarithm would refuse the last two.
@pytest.mark.parametrize(("base", "steps"), [(2, 1), (2, 4), (3, 5), (10, 3)])
def test_a_factor_follows_the_definition(base, steps):
    n = base**steps
    twiddle = torch.randn(n // base, base, base, dtype=torch.complex128)
    for index in range(steps):
        stride, expected = base**index, twiddle.new_zeros(n, n)
        for group, block in enumerate(twiddle):
            first = base * stride * (group // stride) + group % stride
            members = slice(first, first + base * stride, stride)
            expected[members, members] = block
        assert nn.butterfly_factor_to_matrix(twiddle, index).equal(expected)


def test_layouts_are_those_of_torch_structured():
    upstream = pytest.importorskip("torch_structured.monarch.blockdiag_linear")
    for arguments in itertools.product([1, 3, 4, 12], [1, 8, 12], [0, 1, 8, 9, 100]):
        layout = nn.BlockdiagSparsityConfig(*arguments).make_layout(48, 72)
        expected = upstream.BlockdiagSparsityConfig(*arguments).make_layout(48, 72)
        assert layout.dtype == expected.dtype
        assert layout.equal(expected)


def test_bad_arguments_are_named():
    for call, words in [
        (lambda: nn.butterfly_factor_to_matrix(torch.ones(4, 2, 3), 0), r"\[4, 2, 3\]"),
        (lambda: nn.butterfly_factor_to_matrix(torch.ones(3, 2, 2), 0), "n = 6 is no power of 2"),
        (lambda: nn.butterfly_factor_to_matrix(torch.ones(4, 2, 2), 3), "from 0 to 2"),
        (lambda: nn.BlockdiagSparsityConfig(3).make_layout(96, 64), "in_features is 64"),
        (lambda: nn.BlockdiagSparsityConfig(0).make_layout(96, 64), "nblocks, 0"),
    ]:
        with pytest.raises(ValueError, match=words):
            call()
