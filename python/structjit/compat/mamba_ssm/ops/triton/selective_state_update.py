from structjit.compat.mamba_ssm._mamba1 import selective_state_update

__all__ = ["selective_state_update"]
