"""The `%%stanch` cell magic, which `%load_ext stanch` registers."""

import argparse
import shlex
import time
from typing import Any, NoReturn

from stanch.integrations.watching import Watch
from stanch.model.diagnosis import Diagnosis

_REPEAT_SECONDS = 5.0


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        from IPython.core.error import UsageError

        raise UsageError(f"%%stanch: {message}")


def load_ipython_extension(shell: Any) -> None:
    from IPython.display import display

    parser = _Parser(add_help=False)
    parser.add_argument("--repeat", type=float, nargs="?", const=_REPEAT_SECONDS, default=0.0)
    parser.add_argument("--trace", action="store_true")
    parser.add_argument("--into")

    def stanch(line: str, cell: str) -> None:
        """Run the cell, and say whether memory keeps growing and what holds it.

        --repeat [SECONDS]  run it again and again, each time as a step (5 s by default)
        --trace             also find where the memory is allocated
        --into NAME         keep the diagnosis in a variable
        """
        options = parser.parse_args(shlex.split(line))
        source = shell.transform_cell(cell)
        code = shell.compile(source, shell.compile.cache(source), "exec")
        watch = Watch(trace=options.trace, last_look=True).start()
        deadline = time.monotonic() + options.repeat
        try:
            exec(code, shell.user_global_ns, shell.user_ns)
            while time.monotonic() < deadline:
                watch.step()
                exec(code, shell.user_global_ns, shell.user_ns)
        finally:
            watch.stop()
            diagnosis: Diagnosis = watch.diagnosis
            shell.user_ns.update({options.into: diagnosis} if options.into else {})
            display(diagnosis)  # type: ignore[no-untyped-call,unused-ignore]

    shell.register_magic_function(stanch, "cell")
