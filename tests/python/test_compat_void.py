"""The calls in VOID's README, at smaller sizes, with only the import changed."""

import math

import pytest
import scipy.sparse
import torch
from torch.nn import functional

from structjit.compat import void
from support import assert_accurate, exact

ACTIVATIONS = {
    "gelu": lambda y: functional.gelu(y, approximate="tanh"),
    "relu": functional.relu,
    "silu": functional.silu,
}


def weight(device, shape=(70, 100)):
    """Returns it as a VOIDTensor, and dense in 64 bits."""
    entries = scipy.sparse.random(*shape, density=0.1, format="csr", random_state=0)
    matrix = void.csr_to_void(entries, tile_size=32).to(device)
    return matrix, exact(entries.toarray().astype("float32"))


def test_the_format(device):
    dense = torch.zeros(70, 100, device=device)
    dense[0, 32], dense[32, 0], dense[69, 99], dense[0, 0] = 1, 2, 3, 0.005
    matrix = void.dense_to_void(dense, tile_size=32, threshold=0.01)
    assert isinstance(matrix, void.VOIDTensor)
    assert (matrix.block_rows.tolist(), matrix.block_cols.tolist()) == ([1, 0, 2], [0, 1, 3])
    assert matrix.morton_codes.tolist() == [1, 2, 14]
    assert (matrix.shape, matrix.tile_size, matrix.n_blocks) == ((70, 100), (32, 32), 3)
    assert (matrix.density, matrix.block_sparsity) == (0.25, 0.75)
    assert (matrix.sparsity, matrix.overhead_ratio) == (1 - 4 / 7000, 768)
    assert matrix.cpu().to_dense().equal(dense.round().cpu())
    types = [m.dtype for m in (matrix.half(), matrix.bfloat16(), matrix.half().float())]
    assert types == [torch.float16, torch.bfloat16, torch.float32]


@pytest.mark.parametrize("name", ["", "_autotuned", "_pipelined", "_stream_k", "_auto"])
def test_products(device, name):
    (matrix, dense), multiply = weight(device), getattr(void, f"void_spmm{name}")
    b, out = torch.randn(100, 9, device=device), torch.full((70, 9), math.nan, device=device)
    assert_accurate(multiply(matrix, b), dense @ exact(b))
    assert multiply(matrix, b, out=out) is out
    assert_accurate(out, dense @ exact(b))
    with pytest.raises(ValueError, match=r"out has shape \(1, 70, 9\)"):
        multiply(matrix, b, out=out[None])


def test_a_result_has_the_type_of_the_dense_operand(device):
    matrix, x = weight(device)[0], torch.randn(100, device=device)
    for a, vector in ((matrix, x.half()), (matrix.half(), x)):
        y = void.void_spmv(a, vector)
        assert y.dtype == vector.dtype
        assert_accurate(y, exact(a.to_dense()) @ exact(vector))


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_fused_products(device, name):
    matrix, dense = weight(device)
    b, bias = torch.randn(100, 9, device=device), torch.randn(9, device=device)
    expected = ACTIVATIONS[name](dense @ exact(b) + exact(bias))
    assert_accurate(getattr(void, f"void_spmm_{name}")(matrix, b, bias=bias), expected)
    assert_accurate(void.void_spmm_auto(matrix, b, name, bias), expected)


def test_the_fused_network_and_layer(device):
    (w1, dense1), (w2, dense2) = weight(device), weight(device, (40, 70))
    x, b1, b2 = (torch.randn(shape, device=device) for shape in [(2, 3, 100), (70,), (40,)])
    hidden = ACTIVATIONS["gelu"](exact(x) @ dense1.T + exact(b1))
    y = void.fused_sparse_mlp(x, w1, w2, activation="gelu", bias1=b1, bias2=b2)
    assert_accurate(y, hidden @ dense2.T + exact(b2))

    layer = void.FusedSparseLinear(100, 70, w1.half().float(), activation="gelu")
    names = ("values", "block_rows", "block_cols", "morton_codes")
    layer.load_state_dict({name: getattr(w1, name) for name in names} | {"bias": b1})
    assert_accurate(layer(x), hidden)
    assert [name for name, p in layer.named_parameters() if p.requires_grad] == ["bias"]


def test_layers_train_and_have_its_keys(device):
    matrix, dense = weight(device)
    layer = void.SparseLinear(100, 70, matrix, bias=True)
    keys = [f"sparse_weight.{name}" for name in ("values", "block_rows", "block_cols")]
    assert list(layer.state_dict()) == ["bias", *keys]
    x = torch.randn(5, 100, device=device)
    assert_accurate(void.VOIDSpMM(matrix, requires_grad=True)(x.T), dense @ exact(x).T)
    layer(x).sum().backward()
    gradient = matrix.matrix.with_values(layer.sparse_weight.values.grad).to_dense()
    assert_accurate(gradient[:64, :96], exact(x).sum(0)[:96].expand(64, -1))
    assert layer.bias.grad.tolist() == [5] * 70

    other = void.SparseLinear(100, 70, void.dense_to_void(torch.eye(70, 100, device=device)))
    other.load_state_dict(layer.state_dict())
    assert_accurate(other(x), exact(x) @ dense.T)
    with pytest.raises(ValueError, match=r"\(70, 100\), but needs \(100, 70\)"):
        void.SparseLinear(70, 100, matrix)


@pytest.fixture
def qkv(device):
    return torch.randn(3, 2, 2, 200, 16, device=device).unbind()


def check_attention(result, qkv, blocks, block, causal=False, scale=0.25):
    q, k, v = map(exact, qkv)
    token = torch.arange(q.shape[-2])
    keep = blocks[..., token[:, None] // block, token // block]
    if causal:
        keep = keep & (token <= token[:, None])
    assert_accurate(result, (scale * q @ k.mT).masked_fill(~keep, -math.inf).softmax(-1) @ v)


@pytest.mark.parametrize("causal", [False, True])
def test_local_attention_rounds_its_window_up_to_blocks(qkv, causal):
    near = (torch.arange(4) - torch.arange(4)[:, None]).abs() <= 1
    check_attention(
        void.local_attention(*qkv, window_size=10, causal=causal), qkv, near, 64, causal
    )
    create = void.create_causal_local_mask if causal else void.create_local_attention_mask
    mask = create(seq_len=200, window_size=10, block_size=64)
    assert mask.n_blocks == (7 if causal else 10)
    check_attention(void.sparse_attention(*qkv, mask, 0.1), qkv, near, 64, causal, 0.1)


def test_a_mask_of_ones_own(qkv):
    rows, columns = torch.tensor([[0, 1, 2, 3, 3], [3, 1, 0, 2, 3]], dtype=torch.int32)
    mask = void.SparseAttentionMask(rows, columns, 5, 200, 64).to(qkv[0].device)
    blocks = torch.zeros(4, 4, dtype=torch.bool).index_put((rows, columns), torch.tensor(True))
    check_attention(void.sparse_attention(*qkv, mask), qkv, blocks, 64)
    with pytest.raises(ValueError, match="199 tokens, but the mask is for 200"):
        void.sparse_attention(*(t[:, :, 1:] for t in qkv), mask)


def test_random_masks_keep_the_diagonal(qkv):
    for sparsity, blocks in ((1.0, torch.eye(4)), (0.0, torch.ones(4, 4))):
        result = void.block_sparse_attention(*qkv, sparsity=sparsity)
        check_attention(result, qkv, blocks.bool(), 64)


@pytest.mark.parametrize("scale", [0.25, -0.25])
def test_top_k_attention(qkv, scale):
    best = (scale * exact(qkv[0]) @ exact(qkv[1]).mT).argmax(-1)
    blocks = torch.zeros(2, 2, 13, 13, dtype=torch.bool)
    for batch, head, query in torch.ones_like(best).nonzero().tolist():
        blocks[batch, head, query // 16, best[batch, head, query] // 16] = True
    assert not blocks.all()
    result = void.dynamic_topk_attention(*qkv, top_k=1, block_size=16, scale=scale)
    check_attention(result, qkv, blocks, 16, scale=scale)


def test_what_is_left_out_says_so():
    with pytest.raises(ImportError, match="structjit has no FP8"):
        from structjit.compat.void import void_spmm_fp8  # noqa: F401
    assert not hasattr(void, "no_such_name")
