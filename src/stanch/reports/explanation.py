"""Why this verdict: what each meter did, and the row of the verdict table that each finding met."""

from stanch.model.diagnosis import Diagnosis
from stanch.reports import words

_COUNTED = ("blocks", "threads", "descriptors")
_METERS = {
    "native": "malloc and pools, in use",
    "blocks": "Python blocks",
    "free": "malloc, free",
    "copied": "copied on write",
    "segments": "shared segments",
}
_SHAPES = {
    "rising": "keeps rising",
    "slowing": "undecided",
    "stairs": "rose a few times",
    "saturated": "rose and stopped",
    "unknown": "too few samples",
}


def lines(diagnosis: Diagnosis) -> list[str]:
    said = [f"Why {diagnosis.verdict}"]
    if diagnosis.judged_seconds:
        said.append("  Judged from {:.1f} s to {:.1f} s of the run:".format(*diagnosis.judged_seconds))
    for trend in diagnosis.trends:
        gain, noise = (f"{n:,.0f}" if trend.meter in _COUNTED else words.size(n) for n in (trend.gain, trend.noise))
        meter = _METERS.get(trend.meter, trend.meter.replace("_", " "))
        said.append(f"    {meter:26}{_SHAPES.get(trend.shape, trend.shape):18}gained {gain}, fell by at most {noise}")
    for finding in diagnosis.findings:
        said.append(
            f"  {finding.kind}: {finding.holder or finding.held or 'unknown'}: {finding.rule or finding.notes[0]}."
        )
    if not diagnosis.findings:
        said.append(
            f"  {diagnosis.advice if diagnosis.verdict == 'inconclusive' else 'No meter gained enough to count.'}"
        )
    return list(map(words.printable, said))
