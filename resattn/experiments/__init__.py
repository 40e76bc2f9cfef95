"""Comparing options: searches, grids of variants and seeds, and `compare`. Imports `inference` and `training`."""
