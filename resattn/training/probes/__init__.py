"""A frozen net's cached features, and the heads that are fitted on them in NumPy.

Imports nothing else of `training`.
"""
