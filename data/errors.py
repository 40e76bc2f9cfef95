"""This package's error type."""


class DataError(Exception):
    """A fault in images, lists or records that the user can fix."""
