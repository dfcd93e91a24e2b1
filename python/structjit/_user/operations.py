"""The operations that a traced function may do, by PyTorch's and NumPy's names.

Each takes the Trace and its operands, which may still be numbers, and returns a Term.
"""

from collections.abc import Callable
from typing import Any

from structjit._places import type_name
from structjit._user.trace import KINDS, Term, Trace

Emit = Callable[..., Term]

_HALVES = {"float16": "Half", "bfloat16": "BFloat", "float32": "float"}
_INTEGERS = {"int32": "int", "int64": "i64", "int16": "short", "int8": "signed char"}
_INTEGERS["uint8"] = "unsigned char"


def _widest(*terms: Term) -> str:
    return KINDS[max([KINDS.index(term.kind) for term in terms])]


def _real(term: Term) -> str:
    return term.text if term.kind == "real" else f"Real({term.text})"


def _of_reals(template: str, kind: str = "real") -> Emit:
    def emit(trace: Trace, *operands: Any) -> Term:
        if len(operands) != (2 if "{1}" in template else 1):
            raise TypeError(f"{trace.what} gives {len(operands)} arguments to {template}")
        return trace.let(template.format(*[_real(trace.term_of(x)) for x in operands]), kind)

    return emit


def _bits_of_sum(a: int, b: int) -> int:
    return max(a, b) + 1


def _bits_of_product(a: int, b: int) -> int:
    return a + b


def _any_bits(a: int, b: int) -> int:
    return 63


def _binary(
    template: str,
    kind: str | None = None,
    of_bools: str | None = None,
    grows: Callable[[int, int], int] | None = None,
) -> Emit:
    """The result has `kind`, or else the wider of the operands'.

    Args:
        grows: The bits of an integer result, from the operands', if it may have more.
    """

    def emit(trace: Trace, first: Any, second: Any) -> Term:
        a, b = trace.term_of(first), trace.term_of(second)
        widest = _widest(a, b)
        if widest == "bool" and kind is None:
            if of_bools is None:
                raise TypeError(f"{trace.what} does {template.format('a', 'b')} on two booleans")
            return trace.let(f"bool({a.text} {of_bools} {b.text})", "bool")
        bits = max(a.bits, b.bits) if grows is None else grows(a.bits, b.bits)
        may_overflow = grows is not None and widest == "integer" and bits > 31
        left = f"i64({a.text})" if may_overflow else a.text
        return trace.let(template.format(left, b.text), kind or widest, bits)

    return emit


def _bitwise(symbol: str) -> Emit:
    of_bools, grows = (symbol, None) if len(symbol) == 1 else (None, _any_bits)
    emit = _binary(f"{{0}} {symbol} {{1}}", of_bools=of_bools, grows=grows)

    def checked(trace: Trace, first: Any, second: Any) -> Term:
        a, b = trace.term_of(first), trace.term_of(second)
        if _widest(a, b) == "real":
            raise TypeError(f"{trace.what} applies {symbol} to a real; compare it first")
        return emit(trace, a, b)

    return checked


def _unary(template: str, of_integers: str | None = None) -> Emit:
    def emit(trace: Trace, operand: Any) -> Term:
        x = trace.term_of(operand)
        own = template if x.kind == "real" or of_integers is None else of_integers
        return trace.let(own.format(x.text), "real" if x.kind == "real" else "integer", x.bits)

    return emit


def _invert(trace: Trace, operand: Any) -> Term:
    x = trace.term_of(operand)
    if x.kind == "real":
        raise TypeError(f"{trace.what} applies ~ to a real; compare it first")
    return trace.let(f"{'!' if x.kind == 'bool' else '~'}{x.text}", x.kind)


def _divide(trace: Trace, first: Any, second: Any, *, rounding_mode: str | None = None) -> Term:
    if rounding_mode == "floor":
        return _floor_divide(trace, first, second)
    a = trace.term_of(first)
    if rounding_mode is None and isinstance(second, (int, float)) and second != 0:
        return trace.let(f"{_real(a)} * {trace.term_of(1 / second).text}", "real")
    b = trace.term_of(second)
    if rounding_mode is None:
        return trace.let(f"{_real(a)} / {_real(b)}", "real")
    if rounding_mode != "trunc":
        raise ValueError(f"rounding_mode is {rounding_mode!r}, but must be 'floor' or 'trunc'")
    if _widest(a, b) == "real":
        return trace.let(f"trunc({a.text} / {b.text})", "real")
    sign = f"(({a.text} < 0) != ({b.text} < 0) ? -1 : 1)"
    return trace.let(f"{sign} * floor_div(abs({a.text}), abs({b.text}))", "integer")


def _floor_divide(trace: Trace, first: Any, second: Any) -> Term:
    a = trace.term_of(first)
    if a.kind == "integer" and isinstance(second, int):
        return trace.quotient(a, second)[0]
    return _binary("floor_div({0}, {1})")(trace, a, second)


def _remainder(trace: Trace, first: Any, second: Any) -> Term:
    a = trace.term_of(first)
    if a.kind == "integer" and isinstance(second, int):
        quotient, divisor = trace.quotient(a, second)
        return trace.let(f"{a.text} - {quotient.text} * {divisor.text}", "integer", divisor.bits)
    return _binary("floor_mod({0}, {1})")(trace, a, second)


def _fmod(trace: Trace, first: Any, second: Any) -> Term:
    a, b = trace.term_of(first), trace.term_of(second)
    quotient = _divide(trace, a, b, rounding_mode="trunc")
    return trace.let(f"{a.text} - {quotient.text} * {b.text}", quotient.kind)


def _power(trace: Trace, base: Any, exponent: Any) -> Term:
    x = trace.term_of(base)
    if isinstance(exponent, int) and 1 <= exponent <= 4:
        factors, kind = " * ".join([x.text] * exponent), x.kind
        return (
            trace.let(factors, kind)
            if kind == "real"
            else trace.let(f"i64(1) * {factors}", "integer")
        )
    p = trace.term_of(exponent)
    if _widest(x, p) == "real":
        return trace.let(f"pow({x.text}, {p.text})", "real")
    return trace.let(f"integer_pow(i64({x.text}), {p.text})", "integer")


def _truth(term: Term) -> str:
    return term.text if term.kind == "bool" else f"({term.text} != 0)"


def _logical(template: str) -> Emit:
    def emit(trace: Trace, *operands: Any) -> Term:
        return trace.let(template.format(*[_truth(trace.term_of(x)) for x in operands]), "bool")

    return emit


def _where(trace: Trace, condition: Any, input: Any, other: Any) -> Term:
    c, a, b = trace.term_of(condition), trace.term_of(input), trace.term_of(other)
    return trace.let(f"where({_truth(c)}, {a.text}, {b.text})", _widest(a, b), max(a.bits, b.bits))


def _clamp(trace: Trace, input: Any, min: Any = None, max: Any = None) -> Term:
    x = trace.term_of(input)
    for bound, symbol in ((min, "<"), (max, ">")):
        if bound is not None:
            b = trace.term_of(bound)
            x = _where(trace, Term(f"{x.text} {symbol} {b.text}", "bool"), b, x)
    return x


def _gelu(trace: Trace, input: Any, approximate: str = "none") -> Term:
    if approximate == "none":
        return _of_reals("{0} * 0.5F * (1 + erf({0} * Real(0.7071067811865476)))")(trace, input)
    if approximate != "tanh":
        raise ValueError(f"approximate is {approximate!r}, but must be 'none' or 'tanh'")
    inner = "Real(1.5957691216057308) * {0} * (1 + Real(0.044715) * {0} * {0})"
    return _of_reals(f"{{0}} * sigmoid({inner})")(trace, input)


def _activation(template: str) -> Emit:
    def emit(trace: Trace, input: Any, inplace: bool = False) -> Term:
        if inplace:
            raise TypeError(f"{trace.what} cannot change a value in place")
        return _of_reals(template)(trace, input)

    return emit


def _leaky_relu(
    trace: Trace, input: Any, negative_slope: float = 0.01, inplace: bool = False
) -> Term:
    slope = trace.term_of(negative_slope).text
    return _activation(f"where({{0}} > 0, {{0}}, {{0}} * {slope})")(trace, input, inplace)


def _softplus(trace: Trace, input: Any, beta: float = 1.0, threshold: float = 20.0) -> Term:
    b, limit = trace.term_of(beta).text, trace.term_of(threshold).text
    template = f"where({{0}} * {b} > {limit}, {{0}}, logaddexp({{0}} * {b}, 0) / {b})"
    return _of_reals(template)(trace, input)


def cast(trace: Trace, operand: Any, dtype: Any) -> Term:
    x, name = trace.term_of(operand), dtype if isinstance(dtype, str) else type_name(dtype)
    if name == "bool":
        return Term(_truth(x), "bool")
    if name in _INTEGERS:
        return trace.let(f"+static_cast<{_INTEGERS[name]}>(detach({x.text}))", "integer")
    if name in _HALVES:
        return trace.let(f"round_to<{_HALVES[name]}>({_real(x)})", "real")
    if name != "float64":
        raise TypeError(f"{trace.what} converts a value to {name}, which structjit cannot do")
    return Term(_real(x), "real")


def _cast_to(name: str) -> Emit:
    return lambda trace, operand: cast(trace, operand, name)


def _to(trace: Trace, operand: Any, *places: Any, dtype: Any = None, device: Any = None) -> Term:
    """Every value is on the call's device already."""
    for place in places:
        if hasattr(place, "dtype") and not isinstance(place, type):
            dtype = place.dtype
        elif not isinstance(place, str) and type(place).__name__ != "device":
            dtype = place
    return trace.term_of(operand) if dtype is None else cast(trace, operand, dtype)


def _full_like(
    trace: Trace, like: Any, fill_value: Any, *, dtype: Any = None, device: Any = None
) -> Term:
    if dtype is None:
        dtype = {"bool": "bool", "integer": "int32", "real": "float64"}[like.kind]
    return cast(trace, fill_value, dtype)


def _new_full(trace: Trace, like: Any, size: Any, fill_value: Any, **options: Any) -> Term:
    if size != () and size != []:
        raise ValueError(f"{trace.what} makes an array of shape {size}, but works on one element")
    return _full_like(trace, like, fill_value, **options)


_SAME_IN_CPP = "exp expm1 log log1p log2 sqrt rsqrt sin cos tanh sigmoid erf"

_BY_NAMES: dict[str, Emit] = {
    "add": _binary("{0} + {1}", of_bools="|", grows=_bits_of_sum),
    "sub subtract": _binary("{0} - {1}", grows=_bits_of_sum),
    "mul multiply": _binary("{0} * {1}", of_bools="&", grows=_bits_of_product),
    "div divide truediv true_divide": _divide,
    "floordiv floor_divide": _floor_divide,
    "mod remainder": _remainder,
    "fmod": _fmod,
    "pow power": _power,
    "square": lambda trace, x: _power(trace, x, 2),
    "neg negative": _unary("-{0}"),
    "pos positive": _unary("+{0}"),
    "abs absolute fabs": _unary("abs({0})"),
    "sign": _unary("Real(({0} > 0) - ({0} < 0))", "({0} > 0) - ({0} < 0)"),
    "floor": _unary("floor({0})", "+{0}"),
    "ceil": _unary("ceil({0})", "+{0}"),
    "trunc": _unary("trunc({0})", "+{0}"),
    "round rint": _unary("round({0})", "+{0}"),
    "maximum max": _binary("max({0}, {1})", of_bools="|"),
    "minimum min": _binary("min({0}, {1})", of_bools="&"),
    "clamp clip": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda trace, x, max: _clamp(trace, x, None, max),
    "where": _where,
    "masked_fill": lambda trace, x, mask, value: _where(trace, mask, value, x),
    "eq equal": _binary("{0} == {1}", "bool"),
    "ne not_equal": _binary("{0} != {1}", "bool"),
    "lt less": _binary("{0} < {1}", "bool"),
    "le less_equal": _binary("{0} <= {1}", "bool"),
    "gt greater": _binary("{0} > {1}", "bool"),
    "ge greater_equal": _binary("{0} >= {1}", "bool"),
    "and bitwise_and": _bitwise("&"),
    "or bitwise_or": _bitwise("|"),
    "xor bitwise_xor": _bitwise("^"),
    "lshift left_shift bitwise_left_shift": _bitwise("<<"),
    "rshift right_shift bitwise_right_shift": _bitwise(">>"),
    "invert bitwise_not": _invert,
    "logical_and": _logical("bool({0} & {1})"),
    "logical_or": _logical("bool({0} | {1})"),
    "logical_xor": _logical("{0} != {1}"),
    "logical_not": _logical("!{0}"),
    "isnan": _of_reals("{0} != {0}", "bool"),
    "isinf": _of_reals("abs({0}) == infinity()", "bool"),
    "isfinite": _of_reals("abs({0}) < infinity()", "bool"),
    **{name: _of_reals(f"{name}({{0}})") for name in _SAME_IN_CPP.split()},
    "exp2": _of_reals("exp({0} * Real(0.6931471805599453))"),
    "log10": _of_reals("log({0}) * Real(0.4342944819032518)"),
    "reciprocal": _of_reals("1 / {0}"),
    "logaddexp": _of_reals("logaddexp({0}, {1})"),
    "relu": _activation("where({0} <= 0, 0, {0})"),
    "silu": _activation("{0} * sigmoid({0})"),
    "logsigmoid log_sigmoid": _of_reals("-logaddexp(-{0}, 0)"),
    "leaky_relu": _leaky_relu,
    "gelu": _gelu,
    "softplus": _softplus,
    "detach": _unary("detach({0})"),
    "clone copy": lambda trace, x: trace.term_of(x),
    "to type type_as": _to,
    "astype": cast,
    "float": _cast_to("float32"),
    "double": _cast_to("float64"),
    "half": _cast_to("float16"),
    "bfloat16": _cast_to("bfloat16"),
    "int": _cast_to("int32"),
    "long": _cast_to("int64"),
    "bool": _cast_to("bool"),
    "full_like new_tensor": _full_like,
    "zeros_like": lambda trace, like, **options: _full_like(trace, like, False, **options),
    "ones_like": lambda trace, like, **options: _full_like(trace, like, True, **options),
    "new_full": _new_full,
    "new_zeros": lambda trace, like, size, **more: _new_full(trace, like, size, False, **more),
    "new_ones": lambda trace, like, size, **more: _new_full(trace, like, size, True, **more),
}

OPERATIONS = {name: emit for names, emit in _BY_NAMES.items() for name in names.split()}
