"""Runs' histories, read from logs and drawn as curves. Imports `model` and `plots`, and no MXNet."""
