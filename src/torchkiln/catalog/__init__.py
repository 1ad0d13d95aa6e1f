"""What we know of PyTorch, CUDA and GPUs: data files, and typed access to them."""
