"""Kernels for 8-bit operands. Their sums are exact on every instruction set."""
