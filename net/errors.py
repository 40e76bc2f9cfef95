"""This package's error type."""


class NetError(Exception):
    """A fault in the choice of network or in a weights file that the user can fix."""
