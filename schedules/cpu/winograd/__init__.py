"""Private: Winograd kernels for CPUs, with their f and g."""
