"""The back end for CPU cores."""
