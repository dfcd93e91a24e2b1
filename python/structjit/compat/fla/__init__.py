"""The functions of flash-linear-attention (FLA), in the modules where it has them."""
