"""Private: the run-time scheduler. `scheduler` decides, on any clock; `dispatcher` runs its decisions."""
