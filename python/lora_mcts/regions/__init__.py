"""The backend for torch.compile: matmuls become problem files, and the rest is Inductor's."""
