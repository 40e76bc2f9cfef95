"""Known data sets and labelling tools, each as the options that read it. Start with registry.py.

Imports `tables`, `labels`, and `source.py` with the files below it.
"""
