"""Private: CUDA through its driver, with neither TVM nor the CUDA runtime library."""
