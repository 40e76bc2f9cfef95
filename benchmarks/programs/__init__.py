"""What the benchmarks start: the peers, and probes of our own parts. Each prints its answer as JSON."""
