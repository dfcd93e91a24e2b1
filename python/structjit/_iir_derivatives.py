"""Forward mode and higher derivatives of the recursive filters, a section at a time."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from structjit._arrays import Array
from structjit._schema import Arrays, Options


class Section(NamedTuple):
    """`b` and `a` as given, or their tangents."""

    b: Array
    a: Array

    def scaled(self, leading: Array) -> "Section":
        """Both with the same length, and divided by `leading`."""
        from torch.nn.functional import pad

        taps = max(self.b.shape[-1], self.a.shape[-1])
        return Section(*(pad(own, (0, taps - own.shape[-1])) / leading for own in self))


class Derivatives:
    """Every step is a call of `lfilter` or of PyTorch, and so has derivatives of its own.

    Args:
        call: The operation's own call.
        direct: That of `lfilter`, which is another one for `sosfilt`.
    """

    def __init__(
        self, call: Callable[..., Arrays], direct: Callable[..., Arrays], *, is_sos: bool
    ) -> None:
        self._call, self._direct, self._is_sos = call, direct, is_sos

    def tangent(self, options: Options, inputs: Arrays, tangents: Arrays) -> Arrays:
        """a * dy = b * dx + db * x - da * y, where * convolves. The tails go to the final state."""
        (x, *coefficients, initial), (of_x, *of_coefficients, of_initial) = inputs, tangents
        of_x = x.new_zeros(x.shape) if of_x is None else of_x
        if all(own is None for own in of_coefficients):
            return self._call(of_x, *coefficients, of_initial, **options)
        axis = options["axis"]
        changes = self._sections(
            [
                own.new_zeros(own.shape) if change is None else change
                for own, change in zip(coefficients, of_coefficients, strict=True)
            ]
        )
        x, of_x, one = x.movedim(axis, -1), of_x.movedim(axis, -1), x.new_ones(1)
        finals = []
        for index, given in enumerate(self._sections(coefficients)):
            b, a = given.scaled(given.a[..., :1])
            of_b, of_a = changes[index].scaled(given.a[..., :1])
            y = self._filter(b, a, x, self._state(initial, index, axis))[0]
            from_x, x_tail = self._filter(of_b - b * of_a[..., :1], one, x)
            from_y, y_tail = self._filter(of_a - a * of_a[..., :1], one, y)
            fed_back, fed_tail = self._filter(one, a, from_x - from_y)
            passed, tail = self._filter(b, a, of_x, self._state(of_initial, index, axis))
            x, of_x = y, passed + fed_back
            finals.append(tail + fed_tail + x_tail - y_tail)
        final = self._joined(finals, axis) if options["with_final_state"] else None
        return of_x.movedim(-1, axis), final

    def backward(self, options: Options, *inputs: Array) -> Arrays:
        """As kernel_templates/iir/correlate.hpp. Without `x` the coefficients get no gradient."""
        import torch

        grad_y, grad_final, x, *coefficients, initial = inputs
        axis, sections = options["axis"], self._sections(coefficients)
        signals = [] if x is None else [x.movedim(axis, -1)]
        for index, given in enumerate(sections if signals else ()):
            signals.append(self._filter(*given, signals[-1], self._state(initial, index, axis))[0])

        grad = grad_y.movedim(axis, -1)
        length = grad.shape[-1]
        of_states, of_sections = [], []
        for index, given in reversed(list(enumerate(sections))):
            leading = given.a[..., :1]
            b, a = given.scaled(leading)
            order = b.shape[-1] - 1
            adjoint = self._adjoint(a, grad, self._state(grad_final, index, axis))
            shifted = [adjoint[..., i : i + length] for i in range(order + 1)]
            grad = sum(b[..., i, None] * own for i, own in enumerate(shifted))
            of_states.append(adjoint[..., :order])
            if signals:
                with_x, with_y = (
                    torch.stack([(own * signal).sum(-1) for own in shifted], -1) / leading
                    for signal in signals[index : index + 2]
                )
                of_leading = (a * with_y)[..., 1:].sum(-1) - (b * with_x).sum(-1)
                of_a = torch.cat([of_leading[..., None], -with_y[..., 1:]], -1)
                pairs = zip((with_x, of_a), given, strict=True)
                of_sections.append(
                    [full[..., : own.shape[-1]].sum_to_size(own.shape) for full, own in pairs]
                )
        if not signals:
            of_coefficients: list[Array] = [None] * len(coefficients)
        elif self._is_sos:
            of_coefficients = [torch.stack([torch.cat(own, -1) for own in of_sections[::-1]], -2)]
        else:
            of_coefficients = of_sections[0]
        of_initial = None if initial is None else self._joined(of_states[::-1], axis)
        return grad.movedim(-1, axis), *of_coefficients, of_initial

    def _adjoint(self, a: Array, grad_y: Array, grad_final: Array) -> Array:
        """The feedback alone, in reversed time. Past the end it is the final state's gradient."""
        import torch

        one = a.new_ones(1)
        if grad_final is None:
            lead_in = grad_y.new_zeros(*grad_y.shape[:-1], a.shape[-1] - 1)
        else:
            lead_in = self._filter(a, one, grad_final.flip(-1))[0]
        return self._filter(one, a, torch.cat([lead_in, grad_y.flip(-1)], -1))[0].flip(-1)

    def _filter(self, b: Array, a: Array, x: Array, initial: Array = None) -> Arrays:
        return self._direct(x, b, a, initial, axis=-1, with_final_state=True)

    def _sections(self, coefficients: Sequence[Array]) -> list[Section]:
        if not self._is_sos:
            return [Section(*coefficients)]
        return [Section(own[..., :3], own[..., 3:]) for own in coefficients[0].unbind(-2)]

    def _state(self, states: Array, section: int, axis: int) -> Array:
        if states is None:
            return None
        return (states[section] if self._is_sos else states).movedim(axis, -1)

    def _joined(self, states: Sequence[Array], axis: int) -> Array:
        import torch

        moved = [own.movedim(-1, axis) for own in states]
        return torch.stack(moved) if self._is_sos else moved[0]
