"""The error that a user of the models can fix."""


class ModelError(Exception):
    """A problem whose message names the cause and the remedy. It is shown without a traceback."""
