"""Parse the arguments, and turn the user's mistakes into one line each."""

import argparse
import gc
import importlib
import threading
from pathlib import Path

import stanch
from stanch.cli import failures
from stanch.cli.statuses import ERROR, kinds
from stanch.model.errors import StanchError
from stanch.model.sizes import parse_size

_YOUNG_OBJECTS = 50_000  # Imports and snapshots make many objects and few cycles.


def main(arguments: list[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    gc.set_threshold(_YOUNG_OBJECTS)
    threading.excepthook = _own_up_for_thread
    status = ERROR
    try:
        status = importlib.import_module(f"stanch.cli.{options.command}").main(options)
    except StanchError as error:
        failures.say(str(error))
    except (Exception, SystemExit) as error:  # Python's own status for these is the 1 that means a leak.
        failures.own_up(error, "There is no answer.")
    failures.drop_unwritable_output()
    gc.freeze()  # Or the interpreter would spend longer on its exit than a short run took.
    return status


def _own_up_for_thread(failure: threading.ExceptHookArgs) -> None:
    failures.own_up(failure.exc_value or failure.exc_type(), "Some measurements may be missing.")


def _seconds(text: str) -> float:
    try:
        if 0 < float(text) < float("inf"):
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a positive number of seconds")


def _size(text: str) -> int:
    try:
        return parse_size(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="stanch", description=stanch.__doc__)
    parser.add_argument("--version", action="version", version=f"stanch {stanch.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, records: bool = True) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        for option, what in (("json", "JSON"), ("html", "one offline page"), ("markdown", "a bug report")):
            subparser.add_argument(f"--{option}", type=Path, metavar="FILE", help=f"also write the diagnosis as {what}")
        if records:
            subparser.add_argument(
                "--output", type=Path, metavar="FILE", help="the recording (default: a new file here)"
            )
        return subparser

    run = command("run", "watch an unchanged program, with its children")
    run.add_argument("--step", metavar="MODULE:FUNCTION", help="count each call of this function as a step")
    run.add_argument(
        "--trace",
        action=argparse.BooleanOptionalAction,
        help="always or never trace allocations (default: only if no keeping line is found)",
    )
    run.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a module, as python -m does")
    run.add_argument("target", nargs=argparse.REMAINDER, help="a script or a command, and its arguments")

    check = command("check", "find a workload's leak, its trigger and its fixes in controlled trials")
    summary = "find the releases of a package that brought a workload's leak and that fix it"
    bisect = commands.add_parser("bisect", help=summary, description=summary, allow_abbrev=False)
    bisect.add_argument("--package", required=True, metavar="NAME", help="its name on the package index")
    bisect.add_argument("--json", type=Path, metavar="FILE", help="also write the diagnosis and the releases as JSON")
    for subparser in (check, bisect):
        subparser.add_argument(
            "--inputs", type=Path, metavar="FILE", help="lines of text, or JSON Lines in a .jsonl file"
        )
        subparser.add_argument(
            "--max-seconds", type=_seconds, default=45.0, metavar="N", help="for a trial, and for one step (45)"
        )
        subparser.add_argument("--max-memory", type=_size, default="2GB", metavar="SIZE", help="a trial's growth (2GB)")
        subparser.add_argument(
            "--python", type=Path, metavar="PATH", help="run the trials on another environment's Python"
        )
        subparser.add_argument("workload", type=Path, metavar="WORKLOAD.py", help="defines step(state, x)")

    attach = command("attach", "watch a process that is already running, with its children")
    attach.add_argument(
        "--duration", type=_seconds, metavar="SECONDS", help="default: until Ctrl-C, or up to 30 in a script"
    )
    attach.add_argument(
        "--inject", action="store_true", help="load the probe into it, to name the holder (CPython 3.10+)"
    )
    attach.add_argument("--trace", action="store_true", help="find allocation sites too, slowing it for about a second")
    attach.add_argument("pid", type=int, metavar="PID")

    report = command("report", "diagnose recordings again", records=False)
    report.add_argument("--explain", action="store_true", help="say why the verdict is what it is")
    report.add_argument("recordings", nargs="+", type=Path, metavar="RECORDING")

    compare = command("compare", "say what changed between two recordings, by holder", records=False)
    compare.add_argument("before", type=Path, metavar="BEFORE")
    compare.add_argument("after", type=Path, metavar="AFTER")

    for subparser in (run, check, attach, report):
        subparser.add_argument(
            "--speedscope", type=Path, metavar="FILE", help="also write the holders and stacks for speedscope"
        )
    for subparser in (run, attach, report):
        subparser.add_argument(
            "--fail-on",
            type=kinds,
            action="extend",
            default=[],
            metavar="KIND[,KIND]",
            help="exit 1 on such a verdict, as in leak,backlog",
        )
    return parser
