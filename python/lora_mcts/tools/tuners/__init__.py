"""Compares our search with other tuners."""
