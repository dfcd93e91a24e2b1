"""What a family says about each of its rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property, partial

import torch
from torch import Tensor
from torch.func import functional_call

DTYPES = {
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "f64": torch.float64,
    "c64": torch.complex64,
    "c128": torch.complex128,
}
TIMES = " \N{MULTIPLICATION SIGN} "

#: Takes a workload's inputs. Its backward pass is whatever autograd does with its result.
Function = Callable[..., Tensor]


class UnavailableError(Exception):
    """A row cannot be measured here, for want of its data or its yardstick."""


@dataclass(frozen=True)
class Peer:
    name: str
    #: Raises ImportError if the peer is not installed.
    load: Callable[[], Function]
    #: It runs only with --all-peers.
    on_request: bool = False
    #: False if its results are random in a way of its own.
    is_checked: bool = True


@dataclass(frozen=True)
class Stack:
    """Layers of one kind in sequence. A row by the clock times them all, and reports one's share.

    As a Function of x and the weights it is the first layer alone: an error bound is for one.
    """

    make_layer: Callable[[], torch.nn.Module]
    depth: int

    @cached_property
    def model(self) -> torch.nn.Sequential:
        return torch.nn.Sequential(*(self.make_layer() for _ in range(self.depth)))

    def weights(self) -> dict[str, Tensor]:
        return {name: weight.detach() for name, weight in self.model[0].named_parameters()}

    def __call__(self, x: Tensor, *weights: Tensor) -> Tensor:
        named = dict(zip(self.weights(), weights, strict=True))
        result: Tensor = functional_call(self.model[0], named, x)
        return result


@dataclass(frozen=True)
class StandIn:
    """Other work that is timed, or else a stored time. The workload's description then names it."""

    name: str
    load: Callable[[], Function] | None = None
    microseconds: float = 0


@dataclass(frozen=True)
class Pass:
    """The forward or the backward half of a workload."""

    #: The bytes that must move, or the operations that must be done.
    work: float
    #: The yardstick is this many forward calls of its function. None means its own backward pass.
    yardsticks: float | None = 1
    #: The yardstick, if it is to be a peer and none of them does this pass.
    stand_in: StandIn | None = None


class Timing(Enum):
    """The last two use one set of inputs, and warm up before each call that is timed."""

    ROUNDS = auto()
    #: Rounds of one call, for peers that launch hundreds of kernels.
    SHORT_ROUNDS = auto()
    #: One call: enough to screen a shape, but not to publish.
    ONCE = auto()


@dataclass(frozen=True)
class Workload:
    description: str
    #: New random inputs on a device. The backward pass gives the gradients of all of them.
    make_inputs: Callable[[str], tuple[Tensor, ...]]
    ours: Function
    #: Plain PyTorch. It is given the inputs in 64 bits.
    reference: Function
    #: Or the names of some of the peers, of which the fastest counts.
    yardstick: Function | Sequence[str]
    passes: Sequence[Pass]
    peers: Sequence[Peer] = ()
    unit: str = "GB/s"
    #: Cuts from an input, the result or a gradient the part that the reference deals with.
    checked_part: Callable[[Tensor], Tensor] = lambda tensor: tensor
    #: The share of the yardstick's work that it does. A chart then shows time against that.
    density: float | None = None
    timing: Timing = Timing.ROUNDS
    #: If False it is timed by the clock on a GPU too, so the time between its kernels counts.
    profiled: bool = True
    #: A call changes its inputs, so each check has its own copies.
    in_place: bool = False


@dataclass(frozen=True)
class Row:
    id: str
    device: str
    #: The least ratios allowed: forward, and then backward if that is measured too. 0 is no floor.
    floors: Sequence[float]
    workloads: Sequence[Workload]
    #: Makes one ratio of the workloads' ratios.
    combine: Callable[[Sequence[float]], float] = min
    #: What `combine` gives, as a table's heading.
    figure: str = "Ratio"
    #: The ratios to aim for, beside the floors.
    goals: Sequence[float] = ()
    #: Wall time, the host's included. The passes are then inference and a whole training step.
    by_the_clock: bool = False
    #: CPU threads for every side, in place of the usual number.
    threads: int | None = None
    #: If False, tuning is off and the policy's first choice is timed.
    tuned: bool = True

    def __post_init__(self) -> None:
        if self.goals and len(self.goals) != len(self.floors):
            raise ValueError(f"{self.id} needs as many goals as floors")
        for workload in self.workloads if self.by_the_clock else ():
            if workload.timing is not Timing.ROUNDS:
                raise ValueError(f"{self.id} is by the clock, so it is timed in rounds")
            if len(self.floors) > 1 and workload.passes[1].yardsticks is not None:
                raise ValueError(f"{self.id} is by the clock, so its yardstick must train too")


def on_two_cores(workload: Workload) -> Workload:
    def with_threads(count: int, *inputs: Tensor) -> Tensor:
        usual = torch.get_num_threads()
        torch.set_num_threads(count)
        try:
            return workload.ours(*inputs)
        finally:
            torch.set_num_threads(usual)

    return replace(
        workload,
        description=f"{workload.description}, two threads against one",
        ours=partial(with_threads, 2),
        yardstick=partial(with_threads, 1),
    )


def without_peers_on_request(row: Row) -> Row:
    workloads = [replace(w, peers=[p for p in w.peers if not p.on_request]) for w in row.workloads]
    return replace(row, workloads=workloads)
