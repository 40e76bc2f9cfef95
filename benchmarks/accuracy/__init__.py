"""Benchmarks of accuracy, and of the time that it takes. Most need a public data set."""
