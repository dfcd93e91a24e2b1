"""The operators of mamba-ssm."""
