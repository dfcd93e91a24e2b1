"""Puts the layers of a model of transformers on structjit."""
