"""The operators that mamba-ssm has in Triton."""
