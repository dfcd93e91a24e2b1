from structjit.compat.mamba_ssm._mamba2 import mamba_chunk_scan_combined

__all__ = ["mamba_chunk_scan_combined"]
