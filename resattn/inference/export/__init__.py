"""Writing a model for other runtimes. formats.py chooses among the files to_FORMAT.py. Imports `evaluation`."""
