"""The interface of `torch_structured.recurrent.lru`."""

from torch import Tensor

from structjit import nn

__all__ = ["LRU"]


class LRU(nn.LRU):
    """`structjit.nn.LRU`, but `h_n` is only the real part, which cannot resume a sequence."""

    def forward(self, input: Tensor, h_0: Tensor | None = None) -> tuple[Tensor, Tensor]:
        output, h_n = super().forward(input, h_0)
        return output, h_n.real.to(next(self.parameters()).dtype).contiguous()
