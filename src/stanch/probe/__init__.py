"""The part of stanch that lives in the user's process.

It imports all that it needs at start-up, before the program's folder is on `sys.path`, and as little as it can:
every Python process of the program pays for it. Names used only in annotations sit under `TYPE_CHECKING`.
"""


class UnavailableError(Exception):
    """Some evidence cannot be had safely. The message tells the user why."""
