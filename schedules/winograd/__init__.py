"""Private: what holds for Winograd on every target: the transforms, the definition, the search's frame."""
