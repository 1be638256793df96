"""Private: argument parsing and printing, one file a command."""
