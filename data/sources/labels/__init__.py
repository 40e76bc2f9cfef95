"""Which of a source's tables and columns give the labels, splits and groups. Start with roles.py.

Imports `tables`, `targets`, and `source.py` with the files below it, and not `layouts`.
"""
