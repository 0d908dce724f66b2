"""Find the nearest clean release in one direction, with few trials, and although some releases cannot be judged."""

from collections.abc import Callable, Iterator
from itertools import islice

from stanch.model.releases import Result

_STRIDE = 4  # Most fixes are near, and near releases are the likeliest to run beside the other packages.
_MOST_SKIPPED = 8  # By then the releases in this direction no longer suit the workload.


class Search:
    def __init__(self, versions: Iterator[str]) -> None:
        """`versions` lead away from the installed one, which grows. Each costs a look at the index."""
        self._unlisted = versions
        self.versions: list[str] = []

    def nearest_clean(self, judge: Callable[[str], Result]) -> str | None:
        results: dict[int, Result] = {}
        reach = 1
        while "clean" not in results.values():
            self.versions += islice(self._unlisted, max(0, reach - len(self.versions)))
            index = min(reach, len(self.versions)) - 1
            if index < 0 or index in results:
                break
            results[index] = judge(self.versions[index])
            reach *= _STRIDE
        while True:
            clean = min((index for index, result in results.items() if result == "clean"), default=None)
            end = max(results, default=0) if clean is None else clean
            grows = max((index for index, result in results.items() if result == "grows" and index <= end), default=-1)
            untried = [index for index in range(grows + 1, end) if index not in results]
            if not untried or list(results.values()).count("skipped") >= _MOST_SKIPPED:
                return None if clean is None else self.versions[clean]
            if clean is None:  # Releases stop running at some distance, so look before the nearest that did not.
                wall = min(index for index in results if index > grows)
                untried = [index for index in untried if index < wall] or untried
            index = untried[len(untried) // 2]
            results[index] = judge(self.versions[index])
