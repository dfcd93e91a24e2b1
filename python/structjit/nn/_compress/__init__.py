"""Replacing the linear layers of a trained model by structured ones."""
