from structjit.compat.mamba_ssm._mamba2 import selective_state_update

__all__ = ["selective_state_update"]
