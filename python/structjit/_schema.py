"""An operation is the library's schema, and the little that only an array framework needs."""

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from structjit import _native
from structjit._arrays import Array, Framework
from structjit._splits import Split

#: Any of them may be None.
Arrays = tuple[Array, ...]
Options = dict[str, Any]
Tensors = Mapping[str, Array]
#: Takes an operation, its options, its tensors and, by keyword, the axis of each that the examples
#: join. It makes one call, of the backward pass if there is a `grad_y`, and parts them again.
Join = Callable[..., Tensors]

#: Every operation that has been made. Each becomes a PyTorch operator.
OPERATIONS: list["Schema"] = []

#: The call for a type of array, where looking for it would be a large part of the time.
SHORTCUTS: dict[type, Callable[["Schema", Arrays, Options], Any]] = {}


#: The tensors that a user's function may capture.
MOST_CAPTURES = 8


class Parameter(NamedTuple):
    """As the C API's `sj_parameter`. The package's own options have PyTorch's name for a type."""

    name: str
    type: str
    default: Any = None
    role: str = "option"
    is_required: bool = False
    has_gradient: bool = False
    needed_for: str = "*"


def is_kept(parameter: Parameter) -> bool:
    """Whether it is an output only to spare the backward pass some work."""
    is_result = parameter.role == "output" and not parameter.name.startswith("grad_")
    return is_result and bool(parameter.needed_for) and not parameter.has_gradient


def parameters_of(name: str, functions: bool = False, keeps: bool = False) -> list[Parameter]:
    """The optional users' functions come only with `functions`, and kept outputs with `keeps`."""
    fields = Parameter._fields
    parameters = []
    required = {native.name for native in _native.parameters(name) if native.is_required}
    for native in _native.parameters(name):
        own = Parameter(*(getattr(native, field) for field in fields))
        if is_kept(own):
            parameters += [own._replace(is_required=True)] if keeps else []
        elif own.type != "function":
            parameters.append(own)
        elif functions or own.name.removeprefix("grad_") in required:
            parameters += _flattened(own)
    return parameters


def _flattened(function: Parameter) -> list[Parameter]:
    """The form of a function that `Bound` gives, and that the binding gathers again."""
    name = function.name
    tensors = [
        function._replace(name=f"{name}_{number}", type="capture", is_required=False)
        for number in range(MOST_CAPTURES)
    ]
    if function.role == "output":
        return tensors
    kinds = {"": "str", "_names": "str", "_integers": "SymInt[]", "_reals": "float[]"}
    return tensors + [Parameter(name + suffix, kind) for suffix, kind in kinds.items()]


class Linear(NamedTuple):
    """The inputs that a result is linear in, and the rules for the others."""

    #: It is linear in each of these, with the others fixed. Spaces join inputs that count as one.
    factors: tuple[str, ...] = ()
    #: An input that is added last.
    bias: str | None = None
    #: Takes the options, and returns None, or else those without the activation, and that itself.
    activation: Callable[[Options], tuple[Options, Callable[[Array], Array]] | None] | None = None
    #: By the names of other inputs, joined by spaces: takes the options, the inputs and all their
    #: tangents, and returns these inputs' share of the result's.
    rules: Mapping[str, Callable[[Options, Arrays, Arrays], Any]] = MappingProxyType({})
    #: The backward pass in differentiable calls, if it reads a result. It is called as `gradients`
    #: is, without the framework.
    backward: Callable[..., Arrays] | None = None


class Batch(NamedTuple):
    """How one call serves all of `torch.vmap`'s examples."""

    #: The tensors that may differ between examples, as do their gradients. Spaces separate them.
    names: str
    #: The axis that the examples join. With None they get a new first one.
    axis: int | None = None
    #: Those that broadcast, with how many axes fewer than the data they may have.
    broadcasts: Mapping[str, int] = MappingProxyType({})
    #: Whether this serves a call, given its options and the shapes of one example's tensors.
    applies: Callable[[Options, Mapping[str, Sequence[int]]], bool] = lambda options, shapes: True
    #: Either pass, for examples with weights of their own. Takes a Join, the options, and the
    #: tensors, each with a first axis of examples. Its results are reshaped, or summed, to fit.
    #: The option `shared` names the tensors that were only expanded.
    each: Callable[[Join, Options, Tensors], Tensors] | None = None
    #: Whether a call on zeros may stand in for no examples at all.
    takes_zeros: bool = True


class Schema:
    """A call takes the inputs by position, in the schema's order, and the options by name.

    An output that is optional is None unless the option `with_NAME` is true. The gradients of a
    function's captures have a bit each in `with_captures`.

    Args:
        name: The library's name for the operation.
        results: Takes the framework, the options and the inputs, and allocates the outputs. It
            reads no array's values, and writes only by `fill`, since it also works out shapes for
            `torch.compile`, and the binding reuses them.
        extras: More options for `results`, or more inputs for `prepare`.
        prepare: Takes what `results` does, and returns the inputs and the options to launch with.
        autocast: Takes autocast's type and then the inputs, and returns the inputs to use.
        gradients: As `results`, for the backward pass. By default each is dense, like its input.
        linear: How to find its tangent, and with that its higher derivatives.
        batch: Without one, `torch.vmap` loops over its examples.
        split: Without one, DTensors are gathered whole.
        flops: Takes the options, and the inputs and outputs by name. Counts the forward pass's work
            from those that the backward pass has too.
        differentiate: In place of the library's backward pass. It takes which inputs need a
            gradient, the options, the result's gradient and the inputs.
        functions: Whether it takes the schema's optional functions. Their captures would slow every
            call, so this is an operator of its own, `NAME_with_functions`.
        recomputing: The same operation without its kept output, which gives the higher derivatives.
            This one has that output last, and is an operator of its own, `NAME_with_kept`.
        also_holds: For an input that may have a type of no arithmetic, such as bool, its name.
        pools: The inputs that are too large to copy. Those written in place are never copied.
        parameters: The library's, by default.
        forward: The operation that this is the backward pass of.
    """

    def __init__(
        self,
        name: str,
        results: Callable[..., Any],
        *,
        extras: Sequence[Parameter] = (),
        prepare: Callable[..., tuple[Arrays, Options]] | None = None,
        autocast: Callable[..., Arrays] | None = None,
        gradients: Callable[..., Any] | None = None,
        linear: Linear | None = None,
        batch: Batch | None = None,
        split: Split | None = None,
        flops: Callable[[Options, Tensors], float] | None = None,
        differentiate: Callable[..., Arrays] | None = None,
        functions: bool = False,
        recomputing: "Schema | None" = None,
        also_holds: Mapping[str, str] = MappingProxyType({}),
        pools: Sequence[str] = (),
        parameters: Sequence[Parameter] | None = None,
        forward: "Schema | None" = None,
    ) -> None:
        self.library_name, self.functions = name, functions
        self.recomputing = recomputing
        self.name = name + "_with_functions" * functions + "_with_kept" * bool(recomputing)
        self.results, self.prepare, self.autocast = results, prepare, autocast
        self.gradients, self.linear, self.differentiate = gradients, linear, differentiate
        self.batch, self.split, self.flops = batch, split, flops
        self.forward = forward or self
        self.backward: Schema | None = None
        #: PyTorch's autograd Function for plain tensors, without its checks for torch.func.
        self.apply_eagerly: Callable[..., Any] | None = None
        if forward is not None:
            forward.backward = self
        own = (
            parameters_of(name, functions, bool(recomputing)) if parameters is None else parameters
        )
        self.outputs = [p for p in own if p.role == "output"]
        flags = [
            Parameter(f"with_{p.name}", "flag", False)
            for p in self.outputs
            if not p.is_required and p.type != "capture"
        ]
        if any(p.type == "capture" for p in self.outputs):
            # A flag for each would pass PyTorch's limit of 64 arguments.
            flags.append(Parameter("with_captures", "int", 0))
        self.extras = [*extras, *flags]
        self.inputs = [p for p in (*own, *extras) if p.role in ("input", "in_place")]
        self.options = {p.name: p for p in (*own, *self.extras) if p.role == "option"}
        #: The position and the name of each input that holds numbers, and whether it may be None.
        #: The package makes or checks indices itself.
        self.arrays = tuple(
            (index, p.name, not p.is_required)
            for index, p in enumerate(self.inputs)
            if p.type in ("tensor", "capture")
        )
        # Captures have been admitted, and may hold integers.
        self._admitted = [own for own in self.arrays if self.inputs[own[0]].type == "tensor"]
        self.also_holds: dict[str, str] = dict(forward.also_holds if forward else also_holds)
        self.pools = [*pools, *(p.name for p in self.inputs if p.role == "in_place")]
        self.written = [index for index, p in enumerate(self.inputs) if p.role == "in_place"]
        of_functions = [p for p in own if p.type in ("str", "SymInt[]", "float[]")]
        groups = self.inputs, self.outputs, self.extras + of_functions
        names = ([p.name for p in group] for group in groups)
        self.function = _native.Function(name, *names)
        OPERATIONS.append(self)

    def admit(self, framework: Framework, inputs: Arrays) -> Arrays:
        admitted = list(inputs)
        for index, name, optional in self._admitted:
            if not optional or inputs[index] is not None:
                also = self.also_holds.get(name, "")
                admitted[index] = framework.admit(name, inputs[index], inputs[0], also)
                if name in self.pools:
                    framework.check_in_place(name, inputs[index], index in self.written)
        return tuple(admitted)

    def compute(self, framework: Framework, inputs: Arrays, options: Options) -> Any:
        outputs = self.results(framework, options, *inputs)
        if self.prepare is not None and framework.has_values:
            inputs, options = self.prepare(framework, options, *inputs)
        framework.launch(self.function, inputs, outputs, options)
        return outputs

    def run(self, framework: Framework, inputs: Arrays, options: Options) -> Any:
        return self.compute(framework, self.admit(framework, inputs), options)

    def is_wanted(self, output: Parameter, options: Mapping[str, Any]) -> bool:
        if output.type == "capture":
            return wants_capture(options, number_of_capture(output.name))
        return output.is_required or bool(options.get("with_" + output.name))

    def wanted(self, results: Arrays, options: Mapping[str, Any]) -> Arrays:
        """An operator cannot return None, so this puts it in place of the others."""
        pairs = zip(self.outputs, results, strict=True)
        return tuple([own if self.is_wanted(output, options) else None for output, own in pairs])


def number_of_capture(name: str) -> int:
    return int(name.rpartition("_")[2])


def wants_capture(options: Mapping[str, Any], number: int) -> bool:
    return bool(options["with_captures"] >> number & 1)


def with_gradients(tensors: Tensors, **changes: Callable[[Array], Array]) -> dict[str, Array]:
    """Makes each change to the tensor of its name, and to that one's gradient."""
    return {
        name: changes[own](tensor) if (own := name.removeprefix("grad_")) in changes else tensor
        for name, tensor in tensors.items()
    }


def like_input(position: int = 0) -> Callable[..., Array]:
    """`results` for one dense output with the shape and the type of an input."""
    return lambda framework, options, *inputs: framework.empty(
        inputs[position], inputs[position].shape
    )


def autocast_down(dtype: Any, *tensors: Array | None) -> Arrays:
    """What autocast does to the operands of a matrix product."""
    return tuple(
        t.to(dtype) if t is not None and t.is_floating_point() and t.dtype.itemsize <= 4 else t
        for t in tensors
    )


def autocast_up(dtype: Any, *tensors: Array | None) -> Arrays:
    """For operations with no 16-bit kernels."""
    return tuple(t.float() if t is not None and t.dtype.itemsize == 2 else t for t in tensors)
