"""This package's error type."""


class LaunchError(Exception):
    """A fault in the machine or the launch command that the user can fix."""
