"""Programs that run from a checkout and are not installed: the benchmark and the soak."""
