"""The error that a user can fix."""


class EvenfeedError(Exception):
    """A problem whose message names the cause and the remedy. It is shown without a traceback."""
