"""Searches for kernels, and admits them to the cache."""
