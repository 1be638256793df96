"""Private: stand-alone Winograd kernels. Their search, their libraries, and calling them."""
