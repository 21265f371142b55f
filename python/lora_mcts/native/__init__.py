"""Finds, builds, caches and loads the parts that are not Python."""
