"""Private: the stages, in the order a model meets them."""
