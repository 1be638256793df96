"""The runtime that is written in C. docs/architecture.md has a map of its files."""
