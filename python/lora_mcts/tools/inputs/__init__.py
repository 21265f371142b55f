"""The inputs that files are checked and timed on."""
