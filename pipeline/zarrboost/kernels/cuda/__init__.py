"""Kernels for NVIDIA GPUs. Each module launches its `.cu` file behind the signatures of the CPU's module."""
