"""Lowers quantised layers to the integer kernels."""
