"""Charts and trees as the compact JSON that the page's scripts read."""

from dataclasses import replace

from stanch.model.charts import Chart, ProcessCharts, Tree
from stanch.model.diagnosis import Diagnosis
from stanch.reports import words
from stanch.reports.html import captions

_MOST_BRANCHES = 70_000  # More than a snapshot has, so the first process's trees are whole.
_FEWEST_BRANCHES = 100  # Still has every large holder.
_PLACES = 3  # Milliseconds.


def of_process(process: ProcessCharts, rank: int, diagnosis: Diagnosis) -> dict[str, object]:
    """The later a process comes, the fewer of its holders are kept, so that many workers make no huge page."""
    most = max(_FEWEST_BRANCHES, _MOST_BRANCHES // rank**3)
    first = diagnosis.findings[0] if diagnosis.findings else None
    is_growing = bool(first and first.bytes_per_second)
    wanted = ("growth" if is_growing else "size") + (" on devices" if first and first.layer == "device" else "")
    return {
        "charts": [
            of_chart(chart, captions.of_chart(chart, process, diagnosis), captions.ending(process, diagnosis))
            for chart in process.charts
        ],
        "trees": [_of_tree(_heaviest(tree, most), captions.of_tree(tree, process), wanted) for tree in process.trees],
    }


def of_chart(chart: Chart, caption: str, ending: str = "") -> dict[str, object]:
    lines = [
        {
            "name": words.printable(line.name),
            "style": line.style,
            "xs": list(points := {round(x, _PLACES): round(y) for x, y in line.points}),
            "ys": list(points.values()),
        }
        for line in chart.lines
    ]
    peak_label = f"peak {words.size(chart.peak[1])}" if chart.peak else ""
    return vars(chart) | {"lines": lines, "fit": None, "caption": caption, "ending": ending, "peak_label": peak_label}


def _heaviest(tree: Tree, most: int) -> Tree:
    """Keep the branches with the largest share of any measure. None has a larger one than its parent."""
    if len(tree.branches) <= most:
        return tree
    widths = [tree.widths(measure)[0] for measure in tree.measures]
    ranked = sorted(range(len(tree.branches)), key=lambda index: -max(of[index] / (of[0] or 1) for of in widths))
    places = {index: place for place, index in enumerate(sorted(ranked[:most]))}
    branches = tuple(tree.branches[i]._replace(parent=places.get(tree.branches[i].parent, -1)) for i in places)
    measures = tuple(replace(m, values=tuple(m.values[index] for index in places)) for m in tree.measures)
    return Tree(tree.kind, branches, measures)


def _of_tree(tree: Tree, caption: str, wanted: str) -> dict[str, object]:
    """Each text is sent once, and a width only where it is not the value."""
    texts: dict[str, int] = {}
    labels = [texts.setdefault(branch.label, len(texts)) for branch in tree.branches]
    details = [texts.setdefault(branch.detail, len(texts)) for branch in tree.branches]
    measures = [
        vars(m) | {"widths": {i: width for i, width in enumerate(tree.widths(m)[0]) if width > max(0, m.values[i])}}
        for m in tree.measures
    ]
    return {
        "kind": tree.kind,
        "caption": caption,
        "parents": [branch.parent for branch in tree.branches],
        "labels": labels,
        "details": details,
        "texts": list(map(words.printable, texts)),
        "kept_at": {index: branch.kept_at for index, branch in enumerate(tree.branches) if branch.kept_at},
        "measures": measures,
        "first_measure": next((index for index, m in enumerate(tree.measures) if m.name == wanted), 0),
    }
