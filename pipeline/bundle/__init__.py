"""Private: what is on disk."""
