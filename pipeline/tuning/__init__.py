"""Tunes a model: trials of one unit at a time, then races of the whole model."""
