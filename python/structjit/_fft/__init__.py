"""Fourier transforms, long convolutions and Welch's method."""
