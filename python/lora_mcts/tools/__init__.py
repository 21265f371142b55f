"""What the checks, the benchmarks and the study are made of."""
