"""The interface of `torch_structured.structured`."""
