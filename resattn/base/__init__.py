"""Errors, files, messages, progress bars and spelling. Imports nothing else of ours, and no MXNet."""
