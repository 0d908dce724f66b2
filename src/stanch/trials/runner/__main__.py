import contextlib
import os
import sys
import traceback

from stanch.probe import agent, mailbox
from stanch.trials.runner.stepper import Stepper


def _die() -> None:
    """Nothing of a trial outlives stanch."""
    if sys.platform != "win32":
        os.killpg(0, 9)
    os._exit(1)


def main() -> None:
    agent.on_disconnect.append(_die)
    # Holders are named from this module's globals, which the stepper gives `state` and `step`.
    stepper = Stepper(globals())
    while True:
        name, *arguments = mailbox.orders.get()
        try:
            answer = getattr(stepper, name)(*arguments)
        except BaseException as error:
            traceback.print_exc()
            answer = {"error": type(error).__name__}
        with contextlib.suppress(Exception):
            sys.stderr.flush()
        mailbox.answers.put(answer)


if __name__ == "__main__":
    main()
