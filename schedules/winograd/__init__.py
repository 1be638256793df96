"""Private: Winograd transforms, the f and g models, and the (t, q) search."""
