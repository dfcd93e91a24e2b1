"""The functions of the package mamba-ssm, in the modules where it has them."""
