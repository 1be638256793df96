"""One back end for each kind of processor: its layouts, kernels, memory and linking."""
