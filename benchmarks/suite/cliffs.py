"""The search for cliffs: shapes outside the tables that lose to their fastest peer."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from suite.cliff_shapes import DRAWS
from suite.cliff_shapes.dice import Dice
from suite.measure import measure_row
from suite.results import FailedShape, Results, RowResult, figures_text, peers_text, ratios_text
from suite.rows import Pass, Row, Timing

#: A shape is a cliff if it takes longer than a peer by more than this share.
ALLOWED_LOSS = 0.2

#: Of every shape's result, which keeps them out of the other tables.
FAMILY = "cliffs"


def row(family: str, number: int, device: str, backward: bool) -> Row:
    """The same arguments always give the same shape. Its yardstick is the fastest peer."""
    name = f"{family} {number}"
    drawn = DRAWS[family](Dice(name, device=device))
    passes = [Pass(half.work) for half in drawn.passes[: 2 if backward else 1]]
    workload = replace(drawn, passes=passes, yardstick=[peer.name for peer in drawn.peers])
    return Row(name, device, [1 / (1 + ALLOWED_LOSS)] * len(passes), [workload])


def sweep(rows: Iterable[Row], results: Results) -> list[str]:
    """Adds each row's figures to `results`. Returns a line for each row that has none."""
    faults = []
    for each in rows:
        try:
            results["rows"].append(_measure(each, results["absent_peers"]))
            print(_summary(results["rows"][-1]), flush=True)
        except Exception as error:  # A shape that is wrong or refused must not hide the others.
            faults.append(f"{each.id}: {each.workloads[0].description}: {error!r}")
            print(faults[-1], flush=True)
            failed = FailedShape(id=each.id, device=each.device, error=repr(error))
            results.setdefault("failed_shapes", []).append(failed)
    return faults


def is_cliff(row: RowResult) -> bool:
    return min(row["ratios"]) < row["floors"][0]


def losses(rows: Sequence[RowResult]) -> list[str]:
    """A line for each cliff, with the worst last."""
    lost = filter(is_cliff, rows)
    return [_summary(each) for each in sorted(lost, key=lambda each: -min(each["ratios"]))]


def _measure(row: Row, absent_peers: dict[str, str]) -> RowResult:
    """One timed call is enough to show a win. A loss is timed again, as a table's row is."""
    (workload,) = row.workloads
    once = replace(row, workloads=[replace(workload, timing=Timing.ONCE)])
    result = measure_row(once, FAMILY, absent_peers)
    return result if min(result["ratios"]) >= 1 else measure_row(row, FAMILY, absent_peers)


def _summary(row: RowResult) -> str:
    (workload,) = row["workloads"]
    rates = " / ".join(f"{rate:.4g}" for rate in workload["rates"])
    return (
        f"{row['id']}: ratio {ratios_text(row['ratios'])}: {workload['description']}:"
        f" {figures_text(workload['microseconds'])} us,"
        f" {rates} {workload['unit']}; {peers_text(workload)}"
    )
