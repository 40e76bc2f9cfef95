"""Measurements, each as ratios from one run. `make bench` runs them; docs/performance.md has the results."""
