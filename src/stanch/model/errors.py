class StanchError(Exception):
    """A problem that the user can fix. Its message names the cause, and is shown without a traceback."""
