"""Winograd on GPUs: the three passes, both mappings of tiles to threads, and the (t, q) search."""
