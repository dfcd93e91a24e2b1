from structjit.compat.fla.modules.causal_conv1d import causal_conv1d

__all__ = ["causal_conv1d"]
