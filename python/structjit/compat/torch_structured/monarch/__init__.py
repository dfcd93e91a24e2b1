"""The interface of `torch_structured.monarch`."""
