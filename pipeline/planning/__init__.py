"""Private: the min-cost dynamic program. Pure Python and NumPy."""
