from structjit.compat.mamba_ssm._mamba1 import selective_scan_fn

__all__ = ["selective_scan_fn"]
