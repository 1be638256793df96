"""Private: workload files, played on the engine or on a virtual clock."""
