"""Attention, and its block masks."""
