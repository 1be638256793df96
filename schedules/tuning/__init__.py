"""Private: measuring, ranking and recording kernel candidates."""
