"""Parts of a run that come from the user's own file, as in `--loss mine.py:loss`. Imports only `base`."""
