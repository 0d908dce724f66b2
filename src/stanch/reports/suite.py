"""The lines that `pytest --stanch` ends with."""

from collections.abc import Iterator

from stanch.model.suite import LEAST_KEPT_BYTES, SuiteResult
from stanch.reports import words


def lines(result: SuiteResult) -> Iterator[str]:
    if result.judged and not any(keeper.test for keeper in result.keepers):
        yield f"Of {result.judged:,} tests, none was seen to keep {words.size(LEAST_KEPT_BYTES)} after it ended."
    for keeper in result.keepers:
        if keeper.test is None:
            name = f"spread over {keeper.runs:,} other tests"
        else:
            name = keeper.test + (f" ({keeper.runs:,} runs)" if keeper.runs > 1 else "")
        yield f"{words.size(keeper.bytes):>8}  {name}"
        holder = f"{keeper.holder} ({keeper.held})" if keeper.holder else "unknown: no one Python object shows it"
        yield f"{'':10}held by {holder}" + (", a cache with a limit" if keeper.is_bounded else "")
    if result.failed:
        yield f"Not seen: {result.failed:,} of the tests failed, and pytest keeps what their tracebacks refer to."
    yield from (f"Not seen: {note}" for note in result.unseen)
