"""Loops over arrays. Kernels check no bounds: their callers own the shapes."""
