"""Private: kernels, as TE definitions and their schedules."""
