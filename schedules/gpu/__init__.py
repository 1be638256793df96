"""Private: GPU kernels, for CUDA and OpenCL."""
