"""Matrices of low displacement rank."""
