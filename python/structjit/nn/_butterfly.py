"""Butterfly layers, with the arguments and state_dict keys of torch-structured's."""

import math
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from structjit._butterfly import LINEAR, MULTIPLY
from structjit.nn import _twiddles
from structjit.nn._linear import (
    ImplicitLinear,
    cast,
    check_overrides,
    kernel_types,
    map_nested,
    parameter_of,
    zero_padded,
)

_LARGEST_SIZE = 2**20
_Self = TypeVar("_Self", bound="Butterfly")


class Butterfly(ImplicitLinear):
    """A linear layer whose matrix is a product of butterfly factors: O(n log n) for n inputs.

    The input is padded to a power of two, n. Outputs past n come from further stacks of factors.

    Args:
        in_size: The size of the input's last axis.
        out_size: The size of the output's.
        bias: Whether to add one.
        complex: Complex parameters. They and the input are promoted to one type.
        increasing_stride: The first block's strides run 1, 2, 4 and so on.
        init: `randn`, `ortho`, `identity`, `empty`, `fft_no_br`, `ifft_no_br`, or a tensor to copy.
            The two transforms are complex, normalised, and lack their bit reversal.
        nblocks: The number of butterflies in the product, in alternating stride order.
    """

    _BASE4 = False

    def __init__(
        self,
        in_size: int,
        out_size: int,
        bias: bool = True,
        complex: bool = False,
        increasing_stride: bool = True,
        init: str | Tensor = "randn",
        nblocks: int = 1,
    ) -> None:
        super().__init__()
        if not 1 <= in_size <= _LARGEST_SIZE:
            raise ValueError(f"in_size is {in_size}, but must be from 1 to {_LARGEST_SIZE}")
        for name, count in (("out_size", out_size), ("nblocks", nblocks)):
            if count < 1:
                raise ValueError(f"{name} is {count}, but must be at least 1")
        if isinstance(init, str) and init not in _twiddles.INITIALIZERS:
            raise ValueError(f"init is {init!r}, but must be one of {_twiddles.INITIALIZERS}")
        if not isinstance(init, str | Tensor):
            raise TypeError(f"init has type {type(init).__name__}, but must be a name or a tensor")
        if not complex and ("fft" in init if isinstance(init, str) else init.is_complex()):
            raise ValueError("init is complex, which needs complex=True")

        self.in_size, self.out_size, self.nblocks = in_size, out_size, nblocks
        self.complex, self.increasing_stride = complex, increasing_stride
        self.log_n = (int(in_size) - 1).bit_length()
        self.n = 1 << self.log_n
        self.nstacks = -(-out_size // self.n)
        self.init = init.detach().clone() if isinstance(init, Tensor) else init

        real = torch.get_default_dtype()
        dtype = torch.promote_types(real, torch.complex64) if complex else real
        shape = (self._all_stacks(), nblocks, self.log_n, self.n // 2, 2, 2)
        if isinstance(init, Tensor) and init.shape != shape:
            raise ValueError(f"init has shape {tuple(init.shape)}, but needs {shape}")
        self._create_twiddles(shape, dtype)
        self.bias = nn.Parameter(torch.empty(self._bias_shape(), dtype=dtype)) if bias else None
        self._mark_twiddles()
        self.reset_parameters()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        check_overrides(cls, "pre_process", "post_process")

    @property
    def in_features(self) -> int:
        return self.in_size

    @property
    def out_features(self) -> int:
        return self.out_size

    @torch.no_grad()
    def reset_parameters(self) -> None:
        self._reset_twiddles()
        if self.bias is not None:
            bound = 1 / math.sqrt(self.in_size)
            (torch.view_as_real(self.bias) if self.complex else self.bias).uniform_(-bound, bound)

    def forward(
        self,
        input: Tensor,
        transpose: bool = False,
        conjugate: bool = False,
        subtwiddle: bool = False,
    ) -> Tensor:
        """Maps [..., in_size] to [..., out_size].

        Args:
            input: With `subtwiddle`, its last axis may be shorter.
            transpose: Transpose each stack's n x n matrix. The sizes are not swapped.
            conjugate: Conjugate the matrices, though not the bias.
            subtwiddle: Use only the part of the first stack that the input's size, padded to a
                power of two, needs. The output has that padded size.
        """
        if input.is_nested:
            options = transpose, conjugate, subtwiddle
            return map_nested(lambda rows: Butterfly.forward(self, rows, *options), input)
        twiddle, out_size, shape = self._matrices(), self.out_size, input.shape
        bias: Tensor | None = parameter_of(self, "bias")
        if subtwiddle:
            twiddle, bias, out_size = self._cut_down(twiddle, shape[-1])
        elif not shape or shape[-1] != self.in_size:
            self._check_input(input, (self.in_size,))
        # Every stack gives as many outputs.
        extra = -out_size % self.n if out_size > self.n else 0
        operands, increasing = self._operands(twiddle, input, bias, extra, transpose, conjugate)
        output: Tensor = LINEAR.call(
            *operands, increasing_stride=increasing, base4=self._BASE4, outputs=out_size + extra
        )
        return output[..., :out_size].contiguous() if extra else output

    def pre_process(self, input: Tensor) -> Tensor:
        """The input as `butterfly_multiply` takes it: [rows, stacks, size]."""
        return input.reshape(-1, 1, input.shape[-1]).expand(-1, self.nstacks, -1)

    def post_process(self, input: Tensor, output: Tensor, out_size: int | None = None) -> Tensor:
        """The layer's result, from what `butterfly_multiply` gave for `pre_process(input)`."""
        size = self.out_size if out_size is None else out_size
        joined = torch.unflatten(output, 1, (*self._bias_shape()[:-1], -1)).flatten(-2)
        result = joined[..., :size].reshape(*input.shape[:-1], size)
        return result if self.bias is None else result + self.bias[..., :size]

    @torch.no_grad()
    def __imul__(self: _Self, scale: float) -> _Self:
        """Scales the matrix, though not the bias, spreading the factor over all its steps."""
        if scale < 0 or self.log_n == 0:
            raise ValueError("a butterfly needs at least one step, and a scale of 0 or more")
        self._scale_steps(scale ** (1 / (self.nblocks * self.log_n)))
        return self

    @torch.no_grad()
    def diagonal_multiply_(self: _Self, diagonal: Tensor, diag_first: bool) -> _Self:
        """Folds in a diagonal matrix, before or after the layer. A short one is padded with 1s."""
        if type(self) is not Butterfly or self.bias is not None or self.log_n == 0:
            raise ValueError("a diagonal folds only into a Butterfly with no bias and in_size > 1")
        size = self.n if diag_first else self.nstacks * self.n
        if diagonal.ndim != 1 or len(diagonal) > size:
            raise ValueError(
                f"diagonal has shape {tuple(diagonal.shape)}, but needs at most {size}"
            )
        padded = nn.functional.pad(diagonal, (0, size - len(diagonal)), value=1).view(-1, self.n)
        end = 0 if diag_first else -1
        increasing = _twiddles.is_increasing(self.increasing_stride, end % self.nblocks)
        pairs = _twiddles.pairs_of(padded, _twiddles.strides(self.log_n, increasing)[end])
        self.twiddle[:, end, end] *= pairs.unsqueeze(-2 if diag_first else -1)
        return self

    @torch.no_grad()
    def to_base4(self) -> "ButterflyBase4":
        """The same map, with each two steps multiplied out."""
        if isinstance(self, ButterflyBmm | ButterflyBase4):
            raise TypeError(f"a {type(self).__name__} has no base-4 form")
        sizes = self.in_size, self.out_size
        with torch.device("meta"):
            layer = ButterflyBase4(
                *sizes,
                bias=self.bias is not None,
                complex=self.complex,
                increasing_stride=self.increasing_stride,
                nblocks=self.nblocks,
            )
        dense, odd = _twiddles.to_base4(self._matrices(), self.increasing_stride)
        state = {"twiddle4": dense, "twiddle2": odd.clone(memory_format=torch.contiguous_format)}
        if self.bias is not None:
            state["bias"] = self.bias.clone()
        return layer._take_over(state)

    def extra_repr(self) -> str:
        return (
            f"in_size={self.in_size}, out_size={self.out_size}, bias={self.bias is not None},"
            f" complex={self.complex}, increasing_stride={self.increasing_stride},"
            f" nblocks={self.nblocks}"
        )

    def _mark_twiddles(self) -> None:
        """torch-structured's mark tells training scripts to spare a parameter weight decay."""
        for name, parameter in self.named_parameters():
            if name != "bias":
                parameter._is_structured = True  # type: ignore[attr-defined]
                # FSDP cannot reduce an empty gradient, and DDP waits for one that is required.
                parameter.requires_grad_(parameter.numel() > 0)

    def _take_over(self: _Self, state: dict[str, Tensor]) -> _Self:
        self.load_state_dict(state, assign=True)
        self._mark_twiddles()
        return self

    def _weights(self) -> list[Tensor]:
        return [self.twiddle]

    def _weight_shape(self) -> tuple[int, ...]:
        return (*self._bias_shape(), self.in_size)

    def _all_stacks(self) -> int:
        return self.nstacks

    def _bias_shape(self) -> tuple[int, ...]:
        return (self.out_size,)

    def _create_twiddles(self, shape: tuple[int, ...], dtype: torch.dtype) -> None:
        self.twiddle = nn.Parameter(torch.empty(shape, dtype=dtype))

    def _initial_matrices(self, like: Tensor) -> Tensor:
        if isinstance(self.init, Tensor):
            return self.init.to(like)
        return _twiddles.initial(self.init, like, self.increasing_stride)

    def _reset_twiddles(self) -> None:
        if isinstance(self.init, Tensor) or self.init != "empty":
            self.twiddle.copy_(self._initial_matrices(self.twiddle))

    def _matrices(self) -> Tensor:
        twiddle: Tensor = parameter_of(self, "twiddle")
        return twiddle

    def _scale_steps(self, factor: float) -> None:
        self.twiddle.mul_(factor)

    def _check_input(self, input: Tensor, last_axes: tuple[int, ...]) -> None:
        if input.shape[-len(last_axes) :] != last_axes:
            needed = ", ".join(map(str, last_axes))
            raise ValueError(f"input has shape {list(input.shape)}, but needs [..., {needed}]")

    def _cut_down(self, twiddle: Tensor, size: int) -> tuple[Tensor, Tensor | None, int]:
        steps = sum(size > 1 << step for step in range(self.log_n))
        n = 1 << steps
        largest = self.n if self.bias is None else min(self.n, self.out_size)
        if not 1 <= size <= n <= largest:
            raise ValueError(
                f"the input's size is {size}, but with subtwiddle it must be at least 1 and,"
                f" padded to a power of two, at most {largest}"
            )
        first = 0 if self.increasing_stride else self.log_n - steps
        bias = None if self.bias is None else self.bias[:n]
        return twiddle[:1, :, first : first + steps, : n // 2], bias, n

    def _operands(
        self,
        twiddle: Tensor,
        x: Tensor,
        bias: Tensor | None,
        padding: int,
        transpose: bool,
        conjugate: bool,
    ) -> tuple[tuple[Tensor, Tensor, Tensor | None], bool]:
        """The product's tensors, and whether its strides increase. `padding` is for the bias."""
        increasing = self.increasing_stride
        if conjugate:
            twiddle = twiddle.conj()
        if transpose:
            twiddle = twiddle.flip(1, 2).mT.contiguous()
            increasing = not _twiddles.is_increasing(increasing, self.nblocks - 1)
        dtype = twiddle.dtype
        if x.dtype is not dtype:
            data, dtype = kernel_types(x.dtype, dtype)
            x, twiddle = cast(x, data), cast(twiddle, dtype)
        if bias is not None and padding:
            bias = zero_padded(bias, padding)
        # Module.double() converts a unitary layer's angles, but not its complex bias.
        if bias is not None and bias.dtype is not dtype:
            bias = cast(bias, dtype)
        return (twiddle, x, bias), bool(increasing)


class ButterflyUnitary(Butterfly):
    """A complex `Butterfly` whose 2 x 2 matrices stay unitary, each being made of four angles."""

    def __init__(
        self,
        in_size: int,
        out_size: int,
        bias: bool = True,
        increasing_stride: bool = True,
        nblocks: int = 1,
    ) -> None:
        super().__init__(in_size, out_size, bias, True, increasing_stride, "ortho", nblocks)

    def _create_twiddles(self, shape: tuple[int, ...], dtype: torch.dtype) -> None:
        self.twiddle = nn.Parameter(torch.empty(*shape[:-2], 4, dtype=dtype.to_real()))

    def _reset_twiddles(self) -> None:
        self.twiddle.copy_(_twiddles.random_angles(self.twiddle))

    def _matrices(self) -> Tensor:
        return _twiddles.unitary(self.twiddle)

    def _weight_dtype(self) -> torch.dtype:
        return torch.promote_types(self.twiddle.dtype, torch.complex64)

    def _scale_steps(self, factor: float) -> None:
        raise TypeError("a ButterflyUnitary cannot be scaled")


class ButterflyBmm(Butterfly):
    """`matrix_batch` separate `Butterfly` layers in one call."""

    def __init__(
        self,
        in_size: int,
        out_size: int,
        matrix_batch: int = 1,
        bias: bool = True,
        complex: bool = False,
        increasing_stride: bool = True,
        init: str | Tensor = "randn",
        nblocks: int = 1,
    ) -> None:
        if matrix_batch < 1:
            raise ValueError(f"matrix_batch is {matrix_batch}, but must be at least 1")
        self.matrix_batch = matrix_batch
        super().__init__(in_size, out_size, bias, complex, increasing_stride, init, nblocks)

    def forward(  # type: ignore[override]
        self, input: Tensor, transpose: bool = False, conjugate: bool = False
    ) -> Tensor:
        """Maps [..., matrix_batch, in_size] to [..., matrix_batch, out_size]."""
        self._check_input(input, (self.matrix_batch, self.in_size))
        rows = input.reshape(-1, self.matrix_batch, self.in_size)
        if self.nstacks > 1 and self.matrix_batch > 1:
            rows = rows.repeat_interleave(self.nstacks, 1)
        size = min(self.out_size, self.n)
        (twiddle, rows, bias), increasing = self._operands(
            self.twiddle, rows, self.bias, -self.out_size % size, transpose, conjugate
        )
        bias = None if bias is None else bias.reshape(-1, size)
        output: Tensor = MULTIPLY.call(
            twiddle, rows, bias, increasing_stride=increasing, output_size=size
        )
        output = torch.unflatten(output, 1, (self.matrix_batch, self.nstacks)).flatten(2)
        return output[..., : self.out_size].contiguous().view(*input.shape[:-1], self.out_size)

    def pre_process(self, input: Tensor) -> Tensor:
        self._check_input(input, (self.matrix_batch, self.in_size))
        return input.reshape(-1, *input.shape[-2:]).repeat_interleave(self.nstacks, 1)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, matrix_batch={self.matrix_batch}"

    def _all_stacks(self) -> int:
        return self.matrix_batch * self.nstacks

    def _bias_shape(self) -> tuple[int, ...]:
        return (self.matrix_batch, self.out_size)


class ButterflyBase4(Butterfly):
    """A `Butterfly` with one step of free 4 x 4 matrices in place of each two steps."""

    _BASE4 = True

    def __init__(
        self,
        in_size: int,
        out_size: int,
        bias: bool = True,
        complex: bool = False,
        increasing_stride: bool = True,
        init: str | Tensor | tuple[Tensor, Tensor] = "randn",
        nblocks: int = 1,
    ) -> None:
        """`init` may also be the pair (twiddle4, twiddle2)."""
        usual = "identity" if isinstance(init, tuple) else init
        super().__init__(in_size, out_size, bias, complex, increasing_stride, usual, nblocks)
        if isinstance(init, tuple):
            shapes = self.twiddle4.shape, self.twiddle2.shape
            if tuple(tensor.shape for tensor in init) != shapes:
                raise ValueError(f"init must be two tensors, of shapes {shapes}")
            with torch.no_grad():
                self.twiddle4.copy_(init[0])
                self.twiddle2.copy_(init[1])

    def forward(self, input: Tensor) -> Tensor:  # type: ignore[override]
        return super().forward(input)

    def _weights(self) -> list[Tensor]:
        return [self.twiddle4, self.twiddle2]

    def _create_twiddles(self, shape: tuple[int, ...], dtype: torch.dtype) -> None:
        stacks, blocks, steps, pairs = shape[:4]
        # An optimiser's state follows the order of the parameters, where the bias comes first.
        self.register_parameter("bias", None)
        self.twiddle4 = nn.Parameter(
            torch.empty(stacks, blocks, steps // 2, pairs // 2, 4, 4, dtype=dtype)
        )
        self.twiddle2 = nn.Parameter(
            torch.empty(stacks, blocks, steps % 2, pairs, 2, 2, dtype=dtype)
        )

    def _reset_twiddles(self) -> None:
        if isinstance(self.init, Tensor) or self.init != "empty":
            matrices = self._initial_matrices(self._matrices())
            dense, odd = _twiddles.to_base4(matrices, self.increasing_stride)
            self.twiddle4.copy_(dense)
            self.twiddle2.copy_(odd)

    def _matrices(self) -> Tensor:
        steps = self.log_n // 2 * 2
        dense = self.twiddle4.reshape(self.nstacks, self.nblocks, steps, self.n // 2, 2, 2)
        return torch.cat([dense, self.twiddle2], 2) if self.log_n % 2 else dense

    def _scale_steps(self, factor: float) -> None:
        self.twiddle4.mul_(factor**2)
        self.twiddle2.mul_(factor)
