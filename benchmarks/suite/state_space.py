"""Mamba, Mamba-2, linear attention and the delta rules, against FLA, mamba-ssm and transformers."""

import functools
import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

import structjit
from suite import state_space_references as references
from suite.rows import DTYPES, TIMES, Function, Pass, Peer, Row, StandIn, Workload

FLA, MAMBA, TRANSFORMERS = "FLA", "mamba-ssm", "transformers"
MAMBA2_CHUNK = 256

Inputs = tuple[Tensor, ...]


@dataclass(frozen=True)
class Size:
    batch: int
    length: int
    heads: int
    #: Of keys, and of Mamba-2's state, whose heads are half as wide.
    width: int = 128
    type_name: str = "bf16"

    def __str__(self) -> str:
        return f"{self.type_name} {TIMES.join(map(str, (self.batch, self.length, self.heads)))}"

    def per_token(self, device: str, *shape: int) -> Tensor:
        dtype = DTYPES[self.type_name]
        return torch.randn(self.batch, self.length, *shape, dtype=dtype, device=device)


def passes(make_inputs: Callable[[str], Inputs], like_result: int) -> list[Pass]:
    """The least traffic: each input, result and gradient moves once."""
    sizes = [tensor.nbytes for tensor in make_inputs("meta")]
    return [Pass(times * sum(sizes) + sizes[like_result]) for times in (1, 2)]


def imported(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


def in_transformers(model: str, name: str) -> Any:
    return imported(f"transformers.models.{model}.modeling_{model}", name)


def on_the_cpu(workload: Workload, load: Callable[[], Function]) -> Workload:
    return replace(workload, yardstick=[TRANSFORMERS], peers=[Peer(TRANSFORMERS, load)])


# Linear attention and the delta rules


def in_fla(name: str, **options: Any) -> Function:
    function = imported("fla.ops", name)
    return lambda *inputs: function(*inputs, **options)[0]


def attention_inputs(size: Size, per_channel: bool, delta: bool, device: str) -> Inputs:
    """q, k, v, the log decay, and beta for a delta rule. History lasts for some tens of steps."""
    q, k, v = (size.per_token(device, size.heads, size.width) for _ in range(3))
    gate = torch.randn_like(k) if per_channel else size.per_token(device, size.heads).float()
    beta = [size.per_token(device, size.heads).sigmoid()] if delta else []
    return q, k, v, logsigmoid(gate) / 16, *beta


def two_heads(tensor: Tensor) -> Tensor:
    return tensor[-1:, :, :2]


def gated(name: str, in_peer: str, size: Size, per_channel: bool, delta: bool) -> Workload:
    def ours(q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor | None = None) -> Tensor:
        return structjit.linear_attention(
            q, k, v, log_decay=g, beta=beta, delta=delta, normalize_qk=delta
        )

    make_inputs = partial(attention_inputs, size, per_channel, delta)
    options = {"use_qk_l2norm_in_kernel": True} if delta else {}
    return Workload(
        description=f"{name}, {size}",
        make_inputs=make_inputs,
        ours=ours,
        reference=references.delta_rule if delta else references.gated_attention,
        yardstick=[FLA],
        passes=passes(make_inputs, 2),
        peers=[Peer(FLA, partial(in_fla, in_peer, **options))],
        checked_part=two_heads,
    )


def gated_delta_rule(size: Size) -> Workload:
    def without_gate() -> Function:
        rule = in_fla("chunk_delta_rule", use_qk_l2norm_in_kernel=True)
        return lambda q, k, v, g, beta: rule(q, k, v, beta)

    workload = gated("gated delta rule", "chunk_gated_delta_rule", size, False, True)
    # On Hopper, FLA refuses this backward pass with Triton 3.4 to 3.7.0.
    stand_in = StandIn("FLA's delta rule without a gate", load=without_gate)
    forward, backward = workload.passes
    return replace(workload, passes=[forward, replace(backward, stand_in=stand_in)])


def gated_delta_rule_on_the_cpu(size: Size) -> Workload:
    def load() -> Function:
        rule = in_transformers("qwen3_next", "torch_chunk_gated_delta_rule")
        return lambda *inputs: rule(*inputs, use_qk_l2norm_in_kernel=True)[0]

    return on_the_cpu(gated_delta_rule(size), load)


def kda(size: Size) -> Workload:
    return gated("KDA", "chunk_kda", size, True, True)


def gla(size: Size) -> Workload:
    return gated("gated linear attention", "chunk_gla", size, True, False)


def retention(size: Size) -> Workload:
    @functools.cache
    def log_decay(device: torch.device) -> Tensor:
        return torch.log1p(-torch.exp2(-5.0 - torch.arange(size.heads, device=device)))

    def reference(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        own = log_decay(q.device)[: q.shape[2]].to(q.dtype)
        return references.gated_attention(q, k, v, own.expand(q.shape[:3]))

    def load() -> Function:
        scan = imported("fla.ops", "chunk_simple_gla")
        return lambda q, k, v: scan(q, k, v, g_gamma=log_decay(q.device))[0]

    def make_inputs(device: str) -> Inputs:
        return tuple(size.per_token(device, size.heads, size.width) for _ in range(3))

    return Workload(
        description=f"retention, {size}",
        make_inputs=make_inputs,
        ours=lambda q, k, v: structjit.linear_attention(q, k, v, log_decay=log_decay(q.device)),
        reference=reference,
        yardstick=[FLA],
        passes=passes(make_inputs, 2),
        peers=[Peer(FLA, load)],
        checked_part=two_heads,
    )


# Mamba and Mamba-2


def step_bias(count: int, device: str) -> Tensor:
    """Through softplus it gives steps of 0.001 to 0.1, as the models begin with."""
    return torch.empty(count, device=device).uniform_(-7, -2.3)


def mamba2_inputs(size: Size, device: str) -> Inputs:
    """x, dt, A, B, C, D and dt_bias."""
    return (
        size.per_token(device, size.heads, size.width // 2),
        size.per_token(device, size.heads),
        torch.empty(size.heads, device=device).uniform_(-16, -1),
        *(size.per_token(device, 1, size.width) for _ in "BC"),
        torch.randn(size.heads, device=device),
        step_bias(size.heads, device),
    )


def chunk_scan(function: Any) -> Function:
    return lambda x, dt, A, B, C, D, bias: function(
        x, dt, A, B, C, MAMBA2_CHUNK, D=D, dt_bias=bias, dt_softplus=True
    )


def mamba2(size: Size) -> Workload:
    def load() -> Function:
        module = "mamba_ssm.ops.triton.ssd_combined"
        return chunk_scan(imported(module, "mamba_chunk_scan_combined"))

    make_inputs = partial(mamba2_inputs, size)
    return Workload(
        description=f"Mamba-2, {size}",
        make_inputs=make_inputs,
        ours=lambda *inputs: structjit.ssd(*inputs[:6], dt_bias=inputs[6], dt_softplus=True),
        reference=references.mamba2,
        yardstick=[MAMBA],
        passes=passes(make_inputs, 0),
        peers=[Peer(MAMBA, load)],
    )


def mamba2_on_the_cpu(size: Size) -> Workload:
    return on_the_cpu(
        mamba2(size), lambda: chunk_scan(in_transformers("mamba2", "mamba2_chunk_scan"))
    )


def mamba1(size: Size, time_innermost: bool, stored: Sequence[float] = ()) -> Workload:
    """The size's heads are channels, and its width is the state's."""

    def make_inputs(device: str) -> Inputs:
        def sequence(width: int) -> Tensor:
            tensor = size.per_token(device, width)
            return tensor.mT.contiguous().mT if time_innermost else tensor

        u, delta, z = (sequence(size.heads) for _ in range(3))
        A = torch.empty(size.heads, size.width, device=device).uniform_(-16, -1)
        D, bias = torch.randn(size.heads, device=device), step_bias(size.heads, device)
        return u, delta, A, sequence(size.width), sequence(size.width), D, z, bias

    def ours(*inputs: Tensor) -> Tensor:
        u, delta, A, B, C, D, z, bias = inputs
        return structjit.selective_scan(
            u, delta, A, B, C, D, z=z, delta_bias=bias, delta_softplus=True
        )

    def load() -> Function:
        scan = imported("mamba_ssm.ops.selective_scan_interface", "selective_scan_fn")
        return lambda *inputs: scan(*(t.mT if t.ndim == 3 else t for t in inputs), True).mT

    innermost = "time" if time_innermost else "channels"
    halves = passes(make_inputs, 0)
    return Workload(
        description=f"Mamba, {size}, {innermost} innermost",
        make_inputs=make_inputs,
        ours=ours,
        reference=references.mamba1,
        yardstick=[MAMBA],
        passes=[
            replace(half, stand_in=StandIn(f"{time} µs, stored from an H100", microseconds=time))
            for half, time in zip(halves, stored, strict=False)
        ]
        or halves,
        peers=[Peer(MAMBA, load)],
    )


# Decoding. The state is the last input, since the first gives the error's bound.


def without_time(inputs: Inputs) -> Inputs:
    return tuple(tensor[:, 0] if tensor.ndim > 1 else tensor for tensor in inputs)


def mamba2_step(size: Size) -> Workload:
    def make_inputs(device: str) -> Inputs:
        state = torch.randn(size.batch, size.heads, size.width // 2, size.width, device=device)
        return *without_time(mamba2_inputs(size, device)), state

    def ours(*inputs: Tensor) -> Tensor:
        x, dt, A, B, C, D, bias, state = inputs
        return structjit.ssd_step(state, x, dt, A, B, C, D, dt_bias=bias, dt_softplus=True)

    def load() -> Function:
        update = imported("mamba_ssm.ops.triton.selective_state_update", "selective_state_update")

        @functools.cache  # Making the views is not the peer's time.
        def arguments(*inputs: Tensor) -> tuple[Tensor | None, ...]:
            x, dt, A, B, C, D, bias, state = inputs
            dt, D, bias = (t[..., None].expand(*t.shape, x.shape[-1]) for t in (dt, D, bias))
            return state, x, dt, A[:, None, None].expand(state.shape[1:]), B, C, D, None, bias

        return lambda *inputs: update(*arguments(*inputs), dt_softplus=True)

    return step(f"Mamba-2, {size}", make_inputs, ours, references.mamba2_step, Peer(MAMBA, load))


def gated_delta_step(size: Size, values_first: bool) -> Workload:
    def make_inputs(device: str) -> Inputs:
        state = torch.randn(size.batch, size.heads, size.width, size.width, device=device)
        inputs = without_time(attention_inputs(size, False, True, device))
        return *inputs, state.mT if values_first else state

    def ours(q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, state: Tensor) -> Tensor:
        return structjit.linear_attention_step(
            state, q, k, v, log_decay=g, beta=beta, delta=True, normalize_qk=True
        )

    def load() -> Function:
        rule = imported("fla.ops", "fused_recurrent_gated_delta_rule")

        @functools.cache  # Making the views is not the peer's time.
        def arguments(*inputs: Tensor) -> dict[str, Any]:
            *tokens, state = inputs
            names = "q", "k", "v", "g", "beta"
            return {name: t[:, None] for name, t in zip(names, tokens, strict=True)} | {
                "initial_state": state.mT if values_first else state,
                "output_final_state": True,
                "use_qk_l2norm_in_kernel": True,
                "state_v_first": values_first,
            }

        return lambda *inputs: rule(**arguments(*inputs))[0].squeeze(1)

    name = f"gated delta rule, {size}, {'keys' if values_first else 'values'} innermost"
    return step(name, make_inputs, ours, references.delta_rule_step, Peer(FLA, load))


def step(
    name: str, make_inputs: Callable[[str], Inputs], ours: Function, reference: Function, peer: Peer
) -> Workload:
    return Workload(
        description=f"a step of {name}",
        make_inputs=make_inputs,
        ours=ours,
        reference=reference,
        yardstick=lambda *inputs: inputs[-1].clone(),
        passes=[Pass(2 * make_inputs("meta")[-1].nbytes)],
        peers=[peer],
        in_place=True,
    )


def steps(batch: int) -> list[Workload]:
    delta_steps = (gated_delta_step(Size(batch, 1, 32), order) for order in (False, True))
    return [mamba2_step(Size(batch, 1, 64)), *delta_steps]


_MAMBA1 = [mamba1(Size(8, 4096, 2048, 16), order, (1150, 4796)) for order in (True, False)]
_AGAINST_PEERS = [replace(own, yardstick=[own.peers[0].name]) for own in steps(1)]
_CPU = Size(1, 2048, 16, type_name="f32")

ROWS = [
    Row("T1", "cuda", (2.5, 1.8), [mamba2(Size(4, 8192, 64))], goals=(5.0, 4.0)),
    Row("T2", "cuda", (2.0, 1.6), [mamba2(Size(1, 32768, 64))], goals=(4.5, 3.5)),
    Row("T3", "cuda", (2.8, 1.4), [gated_delta_rule(Size(4, 8192, 32))], goals=(5.5, 2.8)),
    Row("T4", "cuda", (1.8,), [gated_delta_rule(Size(1, 32768, 16))], goals=(4.0,)),
    Row("T5", "cuda", (2.2, 2.0), [kda(Size(4, 8192, 32))], goals=(6.0, 5.0)),
    Row("T6", "cuda", (2.0, 1.6), [gla(Size(4, 8192, 16))], goals=(4.5, 4.0)),
    Row("T7", "cuda", (1.6, 1.5), [retention(Size(4, 8192, 16))], goals=(2.4, 3.5)),
    Row("T8", "cuda", (1.6, 1.5), _MAMBA1, goals=(3.0, 3.0)),
    Row(
        "C10",
        "cpu",
        (3.0,),
        [mamba2_on_the_cpu(_CPU), gated_delta_rule_on_the_cpu(_CPU)],
        goals=(10.0,),
    ),
]
STEPS = [
    Row("T10", "cuda", (0.92,), steps(64), goals=(1.0,)),
    Row("T11", "cuda", (4.0,), _AGAINST_PEERS, goals=(7.0,), by_the_clock=True),
]
