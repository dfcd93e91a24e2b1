"""structjit.compat.fla, and Mamba-2 in structjit.compat.mamba_ssm, against loops in float64."""

import itertools

import pytest
import torch
from torch.nn.functional import logsigmoid, silu, softplus

from structjit.compat.fla import ops
from structjit.compat.fla.modules.convolution import causal_conv1d
from structjit.compat.mamba_ssm.ops.triton.selective_state_update import selective_state_update
from structjit.compat.mamba_ssm.ops.triton.ssd_combined import mamba_chunk_scan_combined
from support import assert_accurate, exact

LENGTH, HEADS, K, V = 21, 2, 16, 32
OFFSETS = [0, 2, 2, 13, LENGTH]
PREFIXES = ["chunk_", "fused_recurrent_"]


def loop(q, k, v, state, g=None, beta=None, delta=False, scale=K**-0.5, reverse=False):
    """Returns the outputs and the last state. `g` broadcasts against k."""
    outputs = torch.zeros_like(v)
    for t in range(q.shape[1])[:: -1 if reverse else 1]:
        if g is not None:
            state = g.expand(k.shape)[:, t, ..., None].exp() * state
        u = v[:, t] - delta * (k[:, t, ..., None] * state).sum(2)
        u = u if beta is None else beta[:, t, :, None] * u
        state = state + k[:, t, ..., None] * u[:, :, None]
        outputs[:, t] = scale * (q[:, t, ..., None] * state).sum(2)
    return outputs, state


def unit(x):
    return x / (x.square().sum(-1, keepdim=True) + 1e-6).sqrt()


def draw(device, batch=2, length=LENGTH, states=2):
    """q, k, v, a state, a gate for each channel, and one for each head."""
    tokens = batch, length, HEADS
    shapes = (*tokens, K), (*tokens, K), (*tokens, V), (states, HEADS, K, V), (*tokens, K), tokens
    return [torch.randn(shape, device=device) for shape in shapes]


def assert_same(function, reference, inputs, differentiate=True):
    """The results, and the gradients of all the inputs that they use."""

    def run(own, tensors):
        leaves = [tensor.detach().requires_grad_(differentiate) for tensor in tensors]
        results = own(*leaves)
        if not differentiate:
            return results
        weights = (torch.arange(r.numel()).cos().view(r.shape).to(r) for r in results)
        return *results, *torch.autograd.grad(results, leaves, [*weights], materialize_grads=True)

    pairs = zip(run(function, inputs), run(reference, map(exact, inputs)), strict=True)
    for result, expected in pairs:
        assert_accurate(result, expected)


def arguments_of(name, by_channel, by_head):
    """Those after q, k and v, for FLA's function and for the loop."""
    g, gk, beta = logsigmoid(by_head), logsigmoid(by_channel), (1 - by_head).sigmoid()
    retention = torch.tensor([[31 / 32], [63 / 64]]).to(g).log()
    return {
        "simple_gla": ([g], {"g": g[..., None]}),
        "retention": ([], {"g": retention}),
        "gla": ([gk], {"g": gk}),
        "delta_rule": ([], {"beta": beta}),
        "gated_delta_rule": ([g], {"g": g[..., None], "beta": beta}),
        "kda": ([gk], {"g": gk, "beta": beta}),
    }[name]


@pytest.mark.parametrize(("prefix", "length"), [*zip(PREFIXES, (LENGTH, 1), strict=True)])
@pytest.mark.parametrize(
    "name", ["simple_gla", "retention", "gla", "delta_rule", "gated_delta_rule", "kda"]
)
def test_each_recurrence(device, name, prefix, length):
    def ours(q, k, v, state, *gates):
        positional, named = arguments_of(name, *gates)
        options = {"initial_state": state, "output_final_state": True}
        if "beta" in named:
            options |= {"beta": named["beta"], "use_qk_l2norm_in_kernel": True}
        return getattr(getattr(ops, name), prefix + name)(q, k, v, *positional, **options)

    def reference(q, k, v, state, *gates):
        named = arguments_of(name, *gates)[1]
        if "beta" in named:
            return loop(unit(q), unit(k), v, state, delta=True, **named)
        return loop(q, k, v, state, **named)

    inputs = draw(device, length=length)
    before = inputs[3].clone()
    assert_same(ours, reference, inputs)
    assert_same(ours, reference, inputs, differentiate=False)
    assert inputs[3].equal(before)


@pytest.mark.parametrize("reverse", [False, True])
def test_packed_sequences_with_transposed_states(device, reverse):
    gamma = torch.tensor([-0.1, -0.2])

    def ours(q, k, v, state, _, g):
        offsets, state = torch.tensor(OFFSETS, device=device), state.mT.contiguous()
        return ops.fused_recurrent_simple_gla(
            q, k, v, -g.abs(), gamma.to(g), 0.5, state, True, reverse, True, offsets
        )

    def reference(q, k, v, state, _, g):
        parts = []
        for index, (begin, end) in enumerate(itertools.pairwise(OFFSETS)):
            *data, gate = (own[:, begin:end] for own in (q, k, v, (gamma - g.abs())[..., None]))
            parts.append(loop(*data, state[index, None], gate, scale=0.5, reverse=reverse))
        outputs, states = zip(*parts, strict=True)
        return torch.cat(outputs, 1), torch.cat(states).mT

    assert_same(ours, reference, draw(device, batch=1, states=4))


@pytest.mark.parametrize("prefix", PREFIXES)
@pytest.mark.parametrize(
    ("name", "bound"), [("gated_delta_rule", None), ("kda", None), ("kda", -5)]
)
def test_gates_that_are_activated_in_the_kernel(cpu, name, bound, prefix):
    q, k, v, _, by_channel, beta = draw(cpu)
    g = by_channel if name == "kda" else by_channel[..., 0]

    def ours(q, k, v, g, beta, rate, bias):
        flags = "use_gate_in_kernel", "use_beta_sigmoid_in_kernel", "allow_neg_eigval"
        options = dict.fromkeys(flags, True) | ({"lower_bound": bound} if bound else {})
        out, state = getattr(ops, prefix + name)(
            q, unit(k), v, g, beta=beta, A_log=rate, dt_bias=bias, **options
        )
        assert state is None
        return (out,)

    def reference(q, k, v, g, beta, rate, bias):
        raw, rate = g.view(*beta.shape, -1) + bias.view(HEADS, -1), rate.exp()[:, None]
        gate = bound * (rate * raw).sigmoid() if bound else -rate * softplus(raw)
        return loop(q, unit(k), v, q.new_zeros(2, HEADS, K, V), gate, 2 * beta.sigmoid(), True)[:1]

    assert_same(
        ours, reference, [q, k, v, g, beta, torch.randn(HEADS), torch.randn(g[0, 0].numel())]
    )


def test_both_decays_of_a_step_with_a_transposed_state_and_mixed_types(device):
    q, k, v, state, gk, g = draw(device, length=1)
    q, gk, g = q.bfloat16(), -gk.abs().half(), -g.abs()
    out, final = ops.fused_recurrent_gated_delta_rule(
        q, k, v, g, gk, initial_state=state.mT, output_final_state=True, state_v_first=True
    )
    expected = loop(*map(exact, (q, k, v, state)), exact(g)[..., None] + exact(gk), delta=True)
    assert out.dtype == torch.bfloat16
    assert_accurate(out, expected[0])
    assert_accurate(final, expected[1].mT)


def test_what_fla_does_and_this_does_not_is_refused(cpu):
    q, k, v, _, gk, g = draw(cpu)
    for options, error, message in (
        ({"cp_context": object()}, NotImplementedError, "cp_context"),
        ({"return_intermediate_states": True}, NotImplementedError, "not kept"),
        ({"beta": v}, NotImplementedError, "beta has a number for each channel"),
        ({"head_first": True}, TypeError, "head_first"),
        ({"A_log": g[0, 0]}, ValueError, "need use_gate_in_kernel"),
        ({"lower_bound": -5}, ValueError, "need use_gate_in_kernel"),
        ({"use_gate_in_kernel": True}, ValueError, "needs g and A_log"),
        ({"allow_neg_eigval": True}, ValueError, "needs use_beta_sigmoid_in_kernel"),
        ({"cu_seqlens_cpu": torch.tensor(OFFSETS)}, ValueError, "need cu_seqlens"),
        ({"cu_seqlens": torch.tensor(OFFSETS)}, ValueError, "batch must be 1"),
        ({"chunk_size": 0}, ValueError, "chunk_size is 0"),
    ):
        with pytest.raises(error, match=message):
            ops.chunk_kda(q, k, v, gk, **{"beta": g} | options)
    with pytest.raises(NotImplementedError, match="gv decays"):
        ops.fused_recurrent_gla(q, k, v, gk, v)


@pytest.mark.parametrize("packed", [False, True])
def test_the_convolution_and_its_states(device, packed):
    batch, edges = (1, OFFSETS) if packed else (2, [0, LENGTH, 2 * LENGTH])
    shapes = (batch, LENGTH, 6), (6, 4), (6,), (batch, LENGTH, 6), (len(edges) - 1, 6, 4)

    def ours(*inputs):
        offsets = torch.tensor(edges, device=device) if packed else None
        return causal_conv1d(*inputs, True, "swish", cu_seqlens=offsets)

    def reference(x, weight, bias, residual, initial):
        outputs, finals = [], []
        for state, (begin, end) in zip(initial, itertools.pairwise(edges), strict=True):
            for token in x.flatten(0, 1)[begin:end]:
                state = torch.cat([state[:, 1:], token[:, None]], 1)
                outputs.append(silu((state * weight).sum(1) + bias))
            finals.append(state)
        return torch.stack(outputs).view(x.shape) + residual, torch.stack(finals)

    inputs = [torch.randn(shape, device=device) for shape in shapes]
    assert_same(ours, reference, inputs)
    x, weight = inputs[0][:, :2], inputs[1]
    assert causal_conv1d(x, weight)[1] is None
    final = causal_conv1d(x, weight, output_final_state=True)[1]
    assert final.equal(torch.nn.functional.pad(x.mT, (2, 0)))


def mamba2_loop(x, dt, A, B, C, D, z, state, seq_idx=None):
    """`dt` is the step itself. Returns y, and the state after each token."""
    outputs, states = [], []
    for t in range(x.shape[1]):
        if seq_idx is not None and t > 0:
            state = state * (seq_idx[:, t] == seq_idx[:, t - 1]).view(-1, 1, 1, 1)
        step = dt[:, t, :, None, None]
        state = (step * A[:, None, None]).exp() * state + step * x[:, t, ..., None] * B[:, t, None]
        outputs.append((state * C[:, t, None]).sum(-1) + D[:, None] * x[:, t])
        states.append(state)
    return torch.stack(outputs, 1) * silu(z), torch.stack(states, 1)


def mamba2_inputs(device, batch, length):
    """x, dt, A, B, C, D, z, dt_bias and a state."""
    data, projection = (batch, length, HEADS, V), (batch, length, 1, K)
    shapes = data, data[:3], HEADS, projection, projection, HEADS, data, HEADS, (batch, HEADS, V, K)
    x, dt, rate, *others = (torch.randn(shape, device=device) for shape in shapes)
    return [x, dt, -rate.abs(), *others]


@pytest.mark.parametrize("packed", [False, True])
def test_mamba2s_scan(device, packed):
    seq_idx = torch.tensor([[0] * 5 + [1] * 16, [0] * 20 + [3]]) if packed else None

    def ours(x, dt, A, B, C, D, z, bias, state):
        own = None if seq_idx is None else seq_idx.to(device, torch.int32)
        return mamba_chunk_scan_combined(
            x, dt, A, B, C, 256, D, z, bias, state, own, None, True, (0.2, 1.5), True
        )

    def reference(x, dt, A, B, C, D, z, bias, state):
        step = softplus(dt + bias).clamp(0.2, 1.5)
        y, states = mamba2_loop(x, step, A, B, C, D, z, state, seq_idx)
        return y, states[:, -1]

    assert_same(ours, reference, mamba2_inputs(device, 2, LENGTH))


def test_mamba2s_states_of_each_sequence(cpu):
    x, dt, A, B, C, D, z, _, state = mamba2_inputs(cpu, 1, LENGTH)
    inputs, edges = (x, dt.abs(), A, B, C), torch.tensor([0, 5, LENGTH])
    options = {"D": D, "z": z, "seq_idx": torch.tensor([[0] * 5 + [1] * 16]), "cu_seqlens": edges}
    expected = mamba2_loop(*map(exact, (*inputs, D, z, 0 * state)), options["seq_idx"])
    assert_accurate(mamba_chunk_scan_combined(*inputs, 64, **options), expected[0])
    _, states = mamba_chunk_scan_combined(
        *inputs, 64, **options, return_varlen_states=True, state_dtype=torch.float16
    )
    assert states.dtype == torch.float16
    assert_accurate(states, expected[1][0, edges[1:] - 1])
    for change, message in (
        ({"seq_idx": None}, "cu_seqlens needs seq_idx"),
        ({"cu_seqlens": edges[::2]}, "where seq_idx changes"),
        ({"cu_seqlens": None, "return_varlen_states": True}, "needs cu_seqlens"),
        ({"seq_idx": edges}, "seq_idx has shape"),
        ({"initial_states": state.repeat(2, 1, 1, 1)}, "initial_states has 2 rows"),
    ):
        with pytest.raises(ValueError, match=message):
            mamba_chunk_scan_combined(*inputs, 64, **options | change)


@pytest.mark.parametrize("is_expanded", [False, True])
def test_mamba2s_step_has_no_limits_on_dt(device, is_expanded):
    x, dt, A, B, C, D, z, bias, pool = mamba2_inputs(device, 3, 1)
    dt[0] = -bias - 0.5
    y, states = mamba2_loop(*map(exact, (x, dt + bias, A, B, C, D, z, pool.flip(0))))
    y[1], states[1, 0] = 0, pool[1]

    def widened(tensor, *widths):
        view = tensor[(..., *[None] * len(widths))].expand(*tensor.shape, *widths)
        return view if is_expanded else view.contiguous()

    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        result = selective_state_update(
            *(pool, x[:, 0], widened(dt[:, 0], V), widened(A, V, K), B[:, 0], C[:, 0]),
            *(widened(D, V), z[:, 0], widened(bias, V), False),
            torch.tensor([2, -1, 0], device=device),
        )
    assert ("structjit::ssd_step" in {event.name for event in profile.events()}) == is_expanded
    assert_accurate(result, y[:, 0])
    assert_accurate(pool, states[:, 0].flip(0))
