"""Private: the self-contained HTML page about a plan."""
