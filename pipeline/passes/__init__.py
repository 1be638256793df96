"""Private: graph passes, one a file."""
