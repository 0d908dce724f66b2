"""The part of stanch that lives in the user's process.

It imports all that it needs at start-up, before the program's folder is on `sys.path`, and as little as it can:
every Python process of the program pays for it. Names used only in annotations sit under `TYPE_CHECKING`.
"""


class UnavailableError(Exception):
    """Some evidence cannot be had safely. The message tells the user why."""


def describe_failure(error: Exception) -> str:
    """Give the type and the place, but not the message, which may quote the program's data."""
    traceback = error.__traceback__
    while traceback and traceback.tb_next:
        traceback = traceback.tb_next
    place = f" in {traceback.tb_frame.f_code.co_name}, line {traceback.tb_lineno}" if traceback else ""
    return f"the probe failed with {type(error).__name__}{place}"
