"""One call that compresses a model."""

import contextlib
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal

import torch
from torch import Tensor, nn

from structjit.nn._compress.calibration import Survey, moments_of
from structjit.nn._compress.fitting import fit
from structjit.nn._compress.layers import (
    Structure,
    describe,
    is_dense,
    matrix_of,
    names_of,
    replace,
)
from structjit.nn._compress.obstacles import READ_ELSEWHERE, count_owners, obstacle
from structjit.nn._compress.report import LayerReport, Report, measure_speedup

_DEFAULT_ROWS = 512


def compress(
    model: nn.Module,
    kind: Literal["sparse", "monarch", "butterfly"],
    *,
    targets: str | re.Pattern[str] | None = None,
    samples: Iterable[Any] | None = None,
    force: bool = False,
    rows: int | None = None,
    steps: int | None = None,
    max_memory: int | None = None,
    progress: bool = True,
    **options: Any,
) -> Report:
    """Replaces the model's `nn.Linear` and `Conv1D` layers by structured ones, in place.

    A layer that cannot be replaced safely stays dense, and its row of the table says why. After an
    error the model is unchanged.

    Args:
        targets: A regular expression to search for in the layers' names. The default is all.
        samples: Batches on which to fit each layer's outputs, in place of its matrix. Each is a
            tensor, a tuple or list of arguments, or a mapping of keyword arguments for the model.
        force: Also replace a layer that would be slower, or no smaller.
        rows: The number of input rows at which to time the layers. The default is a layer's
            largest batch among the samples, or 512.
        steps: Of L-BFGS, for a butterfly (500 by default) or a Monarch matrix with samples (100).
        max_memory: The bytes of Gram matrices that one pass over the samples may gather. The
            default is 1 GiB, and a pass gathers at least one matrix.
        progress: Print each step to standard error.
        options: `density=0.5` and `tile=32` for "sparse", `nblocks=4` for "monarch" and
            `nblocks=1` for "butterfly", as the layers take them.

    Returns:
        A list that prints as a table. Each chosen layer's row has its `name`, `dense_parameters`,
        `parameters`, `error`, `speedup`, the `reason` why it stays dense or None, and a `note`
        if its samples were too few for `error` to hold on other inputs.
    """
    structure = Structure(kind, options)
    for name, count in (("rows", rows), ("steps", steps), ("max_memory", max_memory)):
        if count is not None and (not isinstance(count, int) or count < 1):
            raise ValueError(f"{name} is {count!r}, but must be a positive integer")
    if steps is not None and (kind == "sparse" or (kind == "monarch" and samples is None)):
        raise ValueError("steps is given, but only a butterfly or a Monarch with samples takes any")
    if max_memory is not None and samples is None:
        raise ValueError("max_memory is given, but there are no samples for it to limit")
    steps = steps or (500 if kind == "butterfly" else 100)
    batches = _listed(samples)

    def say(line: str) -> None:
        if progress:
            print(line, file=sys.stderr, flush=True)

    replacements = {}
    with torch.inference_mode(False), torch.no_grad():
        table = _choose(model, kind, targets)
        batch_rows = dict.fromkeys(table, _DEFAULT_ROWS)
        if batches:
            say(f"Running the samples ({len(batches)} in all)")
            batch_rows = _survey(model, table, batches)
        say(f"Timing the layers ({len(_open(table))} in all)")
        _time(table, structure, {layer: rows or batch_rows[layer] for layer in _open(table)}, force)
        for row in table.values():
            if row.reason:
                say(f"{row.name} stays dense: {row.reason}")

        layers = _open(table)
        moments = moments_of(model, layers, batches, max_memory or 2**30) if batches else None
        for number, layer in enumerate(layers, 1):
            row = table[layer]
            say(f"Fitting {row.name} ({number} of {len(layers)})")
            replacements[layer] = _fit(row, layer, structure, moments, steps)

    try:
        replace(model, replacements)
        describe(model)
    except BaseException:
        replace(model, {new: old for old, new in replacements.items()})
        raise
    return Report(table.values())


def _listed(samples: Iterable[Any] | None) -> list[Any]:
    if samples is None:
        return []
    if isinstance(samples, Tensor | Mapping | str):
        raise TypeError("samples must be a list of batches; put a single batch in a list")
    if not (batches := list(samples)):
        raise ValueError("samples is empty")
    if any(isinstance(batch, str) for batch in batches):
        raise TypeError('samples holds text; pass [tokenizer(text, return_tensors="pt"), ...]')
    return batches


def _choose(
    model: nn.Module, kind: str, targets: str | re.Pattern[str] | None
) -> dict[nn.Module, LayerReport]:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model has type {type(model).__name__}, but must be an nn.Module")
    if is_dense(model):
        raise ValueError("a bare layer cannot be replaced in place; put it in an nn.Sequential")
    if not isinstance(targets, str | re.Pattern | None):
        raise ValueError(
            f"targets is {targets!r}, not a regular expression; join several names with '|'"
        )
    try:
        pattern = re.compile("" if targets is None else targets)
    except re.error as error:
        raise ValueError(f"targets is {targets!r}, not a regular expression: {error}") from None
    dense = {layer: names for layer, names in names_of(model).items() if is_dense(layer)}
    if not any(pattern.search(name) for names in dense.values() for name in names):
        for name, module in model.named_modules():
            if "_structure" in vars(module) and pattern.search(name):
                raise ValueError(f"the chosen layers, such as {name}, are already compressed")
    if not dense:
        raise ValueError("the model has no dense linear layer")
    table, owners = {}, count_owners(model)
    for layer, names in dense.items():
        if any(map(pattern.search, names)):
            reason = obstacle(model, layer, names, kind, owners)
            table[layer] = LayerReport(names[0], _size(layer), _size(layer), reason=reason)
    if not table:
        some = ", ".join(names[0] for names in list(dense.values())[:4])
        raise ValueError(f"targets {targets!r} matches no dense linear layer, such as {some}")
    return table


def _survey(
    model: nn.Module, table: dict[nn.Module, LayerReport], batches: list[Any]
) -> dict[nn.Module, int]:
    """Rules out more layers, and returns the rows of each one's largest batch."""
    survey = Survey(model, _open(table), batches)
    for layer, rows in survey.rows.items():
        if layer in survey.read_elsewhere:
            table[layer].reason = READ_ELSEWHERE
        elif rows == 0:
            table[layer].reason = "no sample reaches it"
    return survey.rows


def _time(
    table: dict[nn.Module, LayerReport],
    structure: Structure,
    rows: dict[nn.Module, int],
    force: bool,
) -> None:
    """Random weights take as long as fitted ones, so no fit is spent on a slower layer."""
    # Layers that are alike share a measurement, and so a decision.
    known: dict[object, tuple[float, int]] = {}
    for layer, count in rows.items():
        row, weight, has_bias = table[layer], matrix_of(layer), layer.bias is not None
        key = type(layer), weight.shape, weight.dtype, weight.device, has_bias, count
        if key not in known:
            with _seeded(weight.device):
                trial = structure.build(weight, has_bias)
                x = torch.randn(count, weight.shape[1], dtype=weight.dtype, device=weight.device)
            known[key] = measure_speedup(layer, trial, x), _size(trial)
        row.speedup, size = known[key]
        if not force and size >= row.dense_parameters:
            row.reason = f"it would be no smaller, with {size:,} parameters"
        elif not force and row.speedup < 1:
            row.reason = f"it would be slower on {weight.device}"


def _fit(
    row: LayerReport, dense: nn.Module, structure: Structure, moments: Any, steps: int
) -> nn.Module:
    device, inputs = matrix_of(dense).device, next(moments) if moments else None
    try:
        with _seeded(device), torch.autocast(device.type, enabled=False):
            layer, row.error = fit(dense, structure, inputs, steps)
    except ValueError as error:
        raise ValueError(f"cannot compress {row.name}: {error}") from None
    row.parameters = _size(layer)
    # A fit can match a few rows almost exactly, however much it loses on all others.
    if inputs is not None and inputs.count < 2 * len(inputs.sum):
        row.note = f"error understated: {inputs.count:,} sample rows for {len(inputs.sum):,} inputs"
    return layer


@contextlib.contextmanager
def _seeded(device: torch.device) -> Iterator[None]:
    """A fit repeats, and the caller's random numbers do not depend on what was timed."""
    gpus = [device.index] if device.type == "cuda" else []
    with torch.random.fork_rng(gpus):
        for generator in (
            torch.default_generator,
            *(torch.cuda.default_generators[i] for i in gpus),
        ):
            generator.manual_seed(0)
        yield


def _open(table: dict[nn.Module, LayerReport]) -> list[nn.Module]:
    """The layers that nothing has ruled out yet."""
    return [layer for layer, row in table.items() if row.reason is None]


def _size(layer: nn.Module) -> int:
    return sum(p.numel() for p in layer.parameters() if not nn.parameter.is_lazy(p))
