"""Private: CPU kernels."""
