"""Every remedy's trial and the untreated one, on the total that they were compared by."""

from collections import defaultdict

from stanch.analysis.charts.thinning import thin
from stanch.analysis.meters.totals import Total
from stanch.analysis.trials.recorded import Trials
from stanch.model.charts import Basis, Chart, Line, Point
from stanch.model.records import Recording, Sample

_BASES: dict[Total, Basis] = {
    Total.LIVE: "in use",
    Total.RESIDENT: "resident",
    Total.THREADS: "threads",
    Total.DESCRIPTORS: "descriptors",
    Total.DEVICE: "device",
    Total.DEVICE_RESERVED: "device reserved",
}


def charts(recording: Recording, most_points: int) -> dict[Basis, Chart]:
    trials = Trials(recording)
    usual, is_stranded = trials.total(), trials.stranded_per_step()

    def gains(total: Total, samples: list[Sample]) -> tuple[Point, ...]:
        points = total.series(samples)
        return thin([(step, value - points[0][1]) for step, value in points], most_points)

    treated: dict[Total, list[Line]] = defaultdict(list)
    for index, trial in enumerate(trials.all):
        total = Total.RESIDENT if is_stranded and trial.is_for_free_heap else usual
        if trial.condition == "remedy" and (points := gains(total, trials.samples(index))):
            treated[total].append(Line(trial.summary, points))
    found = {}
    for total, lines in treated.items():
        if untreated := gains(total, trials.samples("reference")):
            lines.insert(0, Line("no fix", untreated, "untreated"))
        found[_BASES[total]] = Chart("Fixes", tuple(lines), not total.is_count, is_by_step=True)
    return found
