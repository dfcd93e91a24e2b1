"""Checks a row's results, and then times it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate

import torch
from torch import Tensor

import structjit
from suite.results import PASS_NAMES, RowResult, WorkloadResult
from suite.rows import Function, Row, Stack, Timing, UnavailableError, Workload
from suite.timing import Calls, time_side_by_side

ERROR_BOUNDS = {
    torch.float16: 2e-3,
    torch.bfloat16: 1.5e-2,
    torch.float32: 1e-5,
    torch.complex64: 1e-5,
    torch.float64: 1e-12,
    torch.complex128: 1e-12,
}
#: A peer may round more than we do. This only shows that it computes the same thing.
PEER_ERROR_BOUND = 0.1

ROTATION_BYTES = 150e6
MAX_INPUT_SETS = 16
WORK_PER_MICROSECOND = {"GB/s": 1e3, "GFLOP/s": 1e3, "TFLOP/s": 1e6}

_OURS = "structjit"
_YARDSTICK = "yardstick"


class WrongResultError(Exception):
    pass


def measure_row(row: Row, family: str, absent_peers: dict[str, str]) -> RowResult:
    """Notes in `absent_peers` why a peer was left out."""
    with _threads(row.threads), _tuning(row.tuned):
        workloads = [_measure(row, workload, absent_peers) for workload in row.workloads]
    ratios = [
        row.combine([w["yardstick_microseconds"][i] / w["microseconds"][i] for w in workloads])
        for i in range(len(row.floors))
    ]
    return RowResult(
        id=row.id,
        family=family,
        device=row.device,
        figure=row.figure,
        ratios=ratios,
        floors=list(row.floors),
        goals=list(row.goals),
        by_the_clock=row.by_the_clock,
        workloads=workloads,
    )


@contextmanager
def _threads(count: int | None) -> Iterator[None]:
    if count is None:
        yield
        return
    theirs, ours = torch.get_num_threads(), structjit.settings()["num_threads"]
    torch.set_num_threads(count)
    structjit.configure(num_threads=0)  # It then follows PyTorch, as by default.
    try:
        yield
    finally:
        torch.set_num_threads(theirs)
        structjit.configure(num_threads=ours)


@contextmanager
def _tuning(allowed: bool) -> Iterator[None]:
    if allowed:
        yield
        return
    usual = structjit.settings()["tune"]
    structjit.configure(tune="off")
    try:
        yield
    finally:
        structjit.configure(tune=usual)


def _measure(row: Row, workload: Workload, absent_peers: dict[str, str]) -> WorkloadResult:
    torch.manual_seed(0)
    passes = workload.passes[: len(row.floors)]
    sets = [workload.make_inputs(row.device)]
    set_bytes = sum(tensor.nbytes for tensor in sets[0])
    count = min(MAX_INPUT_SETS, 1 + int(ROTATION_BYTES // set_bytes))
    if workload.timing is Timing.ROUNDS:
        sets += [workload.make_inputs(row.device) for _ in range(count - 1)]

    check = _Check(workload, sets[0], backward=len(passes) > 1)
    bound = ERROR_BOUNDS[sets[0][0].dtype]
    error = max(check(workload.ours, half, bound) for half in range(len(passes)))
    peers = _working_peers(row, workload, check, absent_peers)
    del check

    preparers = _BY_THE_CLOCK if row.by_the_clock else _BY_THE_PASS
    times = []
    description = workload.description
    for prepare, half, rivals, pass_name in zip(preparers, passes, peers, PASS_NAMES, strict=False):
        stored = {}
        functions = {_OURS: workload.ours} | rivals
        calls = {name: prepare(function, sets) for name, function in functions.items()}
        if callable(workload.yardstick):
            functions[_YARDSTICK] = workload.yardstick
            prepare_yardstick = prepare if half.yardsticks is None else preparers[0]
            calls[_YARDSTICK] = prepare_yardstick(workload.yardstick, sets)
            yardsticks = [_YARDSTICK]
        elif not (yardsticks := [name for name in workload.yardstick if name in rivals]):
            absent = f"its yardstick, {' or '.join(workload.yardstick)}, is absent"
            if half.stand_in is None:
                raise UnavailableError(absent)
            description += f"; {pass_name} against {half.stand_in.name}"
            yardsticks = [_YARDSTICK]
            if half.stand_in.load is None:
                stored[_YARDSTICK] = half.stand_in.microseconds
            else:
                calls[_YARDSTICK] = prepare(half.stand_in.load(), sets)
        with torch.set_grad_enabled(prepare is not _inference_calls):
            times.append(
                time_side_by_side(
                    row.device, calls, workload.timing, row.by_the_clock, workload.profiled
                )
            )
        times[-1] |= stored
        for name, function in functions.items():
            if row.by_the_clock and isinstance(function, Stack):
                times[-1][name] /= function.depth
        times[-1][_YARDSTICK] = min(times[-1][name] for name in yardsticks)
        times[-1][_YARDSTICK] *= half.yardsticks or 1

    works = [half.work for half in passes]
    if row.by_the_clock:
        works = list(accumulate(works))
    scale = WORK_PER_MICROSECOND[workload.unit]
    result = WorkloadResult(
        description=description,
        error=error,
        microseconds=[t[_OURS] for t in times],
        yardstick_microseconds=[t[_YARDSTICK] for t in times],
        peer_microseconds={name: [t[name] for t in times if name in t] for name in peers[0]},
        rates=[work / t[_OURS] / scale for work, t in zip(works, times, strict=True)],
        unit=workload.unit,
    )
    if workload.density is not None:
        result["density"] = workload.density
    return result


class _Check:
    """Compares a function's result, and its gradients, with the reference's in 64 bits."""

    def __init__(self, workload: Workload, inputs: Sequence[Tensor], backward: bool) -> None:
        self._inputs, self._part = inputs, workload.checked_part
        self._in_place = workload.in_place
        wide = [self._part(t).to(torch.promote_types(t.dtype, torch.float64)) for t in inputs]
        self._result = workload.reference(*wide)
        if backward:
            # In our type, so that both sides see the same values.
            self._grad = torch.randn_like(workload.ours(*inputs))
            self._gradients = _backward(workload.reference, wide, self._part(self._grad))()

    def __call__(self, function: Function, half: int, bound: float) -> float:
        """Returns the worst relative error of the forward (0) or the backward (1) pass."""
        if half == 0:
            inputs = [t.clone() for t in self._inputs] if self._in_place else self._inputs
            result = function(*inputs).detach()
            return relative_error(self._part(result), self._result, bound)
        gradients = map(self._part, _backward(function, self._inputs, self._grad)())
        pairs = zip(gradients, self._gradients, strict=True)
        return max(relative_error(result, expected, bound) for result, expected in pairs)


def relative_error(result: Tensor, expected: Tensor, bound: float) -> float:
    difference = (result - expected).abs()
    error = float(difference.norm() / expected.abs().norm())
    largest = float(difference.max() / expected.abs().max())
    if not (error <= bound and largest <= 4 * bound):
        raise WrongResultError(
            f"the error is {error:.1e} in norm and {largest:.1e} at most,"
            f" but the bounds are {bound:.1e} and {4 * bound:.1e}"
        )
    return error


def _working_peers(
    row: Row, workload: Workload, check: _Check, absent_peers: dict[str, str]
) -> list[dict[str, Function]]:
    """For each pass, the peers that get it right."""
    working: list[dict[str, Function]] = [{} for _ in row.floors]
    for peer in workload.peers:
        half = 0
        try:
            function = peer.load()
            for half, functions in enumerate(working):
                if peer.is_checked:
                    check(function, half, PEER_ERROR_BOUND)
                functions[peer.name] = function
        except ImportError as error:
            absent_peers[peer.name] = str(error)
        except Exception as error:  # Whatever goes wrong in a peer, the others are still timed.
            absent_peers[f"{peer.name} on {row.id}, {PASS_NAMES[half]}"] = repr(error)[:200]
    return working


def _backward(
    function: Function, inputs: Sequence[Tensor], grad: Tensor | None = None, unused: bool = False
) -> Callable[[], Sequence[Tensor]]:
    """Runs the forward pass, and returns the backward one."""
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    result = function(*leaves)
    grad = torch.randn_like(result) if grad is None else grad.to(result.dtype)
    return partial(
        torch.autograd.grad, result, leaves, grad, retain_graph=True, allow_unused=unused
    )


def _forward_calls(function: Function, sets: Sequence[Sequence[Tensor]]) -> Calls:
    return [partial(function, *inputs) for inputs in sets]


def _backward_calls(function: Function, sets: Sequence[Sequence[Tensor]]) -> Calls:
    # A stand-in may have no use for an input.
    return [_backward(function, inputs, unused=True) for inputs in sets]


def _inference_calls(function: Function, sets: Sequence[Sequence[Tensor]]) -> Calls:
    if isinstance(function, Stack):
        return [partial(function.model, x) for x, *_ in sets]
    return _forward_calls(function, sets)


def _training_calls(function: Function, sets: Sequence[Sequence[Tensor]]) -> Calls:
    """Each clears the gradients, as `zero_grad` does, and runs both passes."""
    weights: list[Tensor] = []
    if isinstance(function, Stack):
        weights = list(function.model.parameters())
        function, sets = function.model, [inputs[:1] for inputs in sets]

    def step_on(tensors: Sequence[Tensor]) -> Callable[[], None]:
        inputs = [tensor.detach().requires_grad_() for tensor in tensors]
        leaves, grad = inputs + weights, torch.randn_like(function(*inputs))

        def step() -> None:
            for leaf in leaves:
                leaf.grad = None
            function(*inputs).backward(grad)

        return step

    return [step_on(inputs) for inputs in sets]


_BY_THE_PASS = (_forward_calls, _backward_calls)
_BY_THE_CLOCK = (_inference_calls, _training_calls)
