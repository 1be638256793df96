"""What the CUDA and OpenCL back ends share."""
