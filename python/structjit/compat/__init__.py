"""The interfaces of other libraries, for code that was written against them.

Put `structjit.compat.` in front of `flash_attn`, `causal_conv1d`, `mamba_ssm`, `fla`,
`torch_structured`, `linrec` or `void` in an import, or in place of `torch.nn.attention.` for
`flex_attention`. docs/migrating.md lists the names, and where the results differ on purpose.
"""
