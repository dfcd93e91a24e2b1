"""What follows from the library's schemas: the manual's table, and tensors written in place."""

import re

import pytest
import torch
from torch.autograd import forward_ad

import structjit._torch
from structjit import _native
from structjit._operation import Operation
from structjit._schema import OPERATIONS, Parameter, like_input
from support import ROOT, assert_accurate

#: What only the library's own patterns and masks pass.
INTERNAL = {"list_blocks", "merge_block_lists", "mask_lists", "mask_layout"}
INTERNAL |= {"pattern", "pattern_summary", "block_rows", "block_columns"}


def spelled(parameter):
    if parameter.role != "option":
        optional = "" if parameter.is_required else "?"
        return f"`{parameter.name}`{optional}{'*' if parameter.has_gradient else ''}".replace(
            "*", r"\*"
        )
    if parameter.type == "choice":
        return f"`{parameter.name}` ({parameter.choices.replace(' ', ', ')})"
    if parameter.default is None:
        return f"`{parameter.name}`{'' if parameter.is_required else '?'}"
    return f"`{parameter.name}` = {parameter.default:g}"


def in_the_backward_pass(parameters):
    if not any(parameter.has_gradient for parameter in parameters):
        return ""
    reads = [
        f"`{p.name}`" + ("" if p.needed_for == "*" else f" for `grad_{p.needed_for}`")
        for p in parameters
        if p.role == "output" and p.needed_for
    ]
    spares = [f"`{p.name}`" for p in parameters if p.role == "input" and not p.needed_for]
    return "; ".join(
        f"{verb} {', '.join(names)}"
        for verb, names in (("reads", reads), ("without", spares))
        if names
    )


def table_of_operations():
    rows = [
        "| Operation | Inputs | Outputs | Options; a choice's first is its default | Backward |",
        "|---" * 5 + "|",
    ]
    for name in _native.operation_names():
        if name.endswith("_backward") or name in INTERNAL:
            continue
        parameters = [p for p in _native.parameters(name) if p.name not in INTERNAL]
        cells = [
            ", ".join(spelled(p) for p in parameters if p.role in roles)
            for roles in (("input", "in_place"), ("output",), ("option",))
        ]
        rows.append(f"| `{name}` | {' | '.join(cells)} | {in_the_backward_pass(parameters)} |")
    return "\n".join(rows) + "\n"


def test_the_manual_lists_every_operation_as_its_schema_has_it():
    page = (ROOT / "docs" / "c-api.md").read_text()
    expected = table_of_operations()
    assert re.search("<!-- operations -->\n(.*)<!-- end -->", page, re.DOTALL)[1] == expected, (
        expected
    )


@pytest.fixture(scope="module")
def step():
    """The scan as an operation that carries its state in place."""
    parameters = [
        Parameter("x", "tensor", role="input", is_required=True),
        Parameter("c", "tensor", role="input", is_required=True),
        Parameter("state", "tensor", role="in_place", is_required=True),
        Parameter("y", "tensor", role="output", is_required=True),
    ]
    operation = Operation(
        "linear_recurrence",
        like_input(),
        prepare=lambda framework, options, *inputs: ((*inputs, inputs[-1]), options),
        parameters=parameters,
    )
    OPERATIONS.remove(operation)
    operation.function = _native.Function(
        operation.name, ["x", "c", "initial", "final_state"], ["y"], []
    )
    operation.name = "scan_step"
    structjit._torch.register(operation)
    return operation


@pytest.mark.parametrize("compiled", [False, True])
def test_a_tensor_is_written_in_place(device, step, compiled):
    def two_steps(x, c, state):
        return step.call(x, c, state), step.call(x, c, state)

    x, c, state = (torch.rand(shape, device=device) for shape in ((3, 5), (3, 1), (3,)))
    expected, carried = [], state.double()
    for _ in range(2):
        steps = [carried := c[:, 0].double() * carried + column for column in x.double().T]
        expected.append(torch.stack(steps, 1))
    run = torch.compile(two_steps, fullgraph=True) if compiled else two_steps
    for result, reference in zip((*run(x, c, state), state), (*expected, carried), strict=True):
        assert_accurate(result, reference)
    assert set(torch.library.opcheck(torch.ops.structjit.scan_step, (x, c, state)).values()) == {
        "SUCCESS"
    }


@pytest.mark.parametrize("dispatched", [False, True])
def test_writing_in_place_never_spoils_a_derivative(cpu, step, dispatched):
    call = torch.ops.structjit.scan_step if dispatched else step.call
    x, c, state = torch.rand(3, 5), torch.rand(3, 1), torch.rand(3)
    saving_the_state = state * torch.ones(3, requires_grad=True)
    call(x, c, state)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        saving_the_state.sum().backward()
    with pytest.raises(NotImplementedError, match="writes in place"):
        call(x.clone().requires_grad_(), c, state)
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="no forward-mode"):
        call(forward_ad.make_dual(x, x), c, state)
