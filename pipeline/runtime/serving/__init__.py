"""Private: the engine behind the Open Inference Protocol, on one machine or on Ray Serve."""
