"""Scoring a few rows with NumPy alone, with the bits that the compiled kernels give."""
