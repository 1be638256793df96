"""Checks the Winograd generator: its f, its g, its error, and its speed in training."""
