"""The share of the growth that came back when a trial released the suspect."""

from dataclasses import replace

from stanch.analysis.findings.case import Case, can_judge
from stanch.analysis.heap.expressions import NATIVE_CODE
from stanch.analysis.meters.totals import Total
from stanch.analysis.trials.recorded import Trials
from stanch.model import meters
from stanch.model.diagnosis import ALARMS, Finding
from stanch.model.holder_paths import HolderPath

_OWNER_SHARE = 0.5
_LEAST_SHARE = 0.1  # Less says nothing: `teardown` may have freed it already.
_MOST_CONTROL_SHARE = 0.7


def with_proof(trials: Trials, finding: Finding) -> Finding:
    total = trials.total()
    gain = _own_gain(trials, total)
    if gain <= 0 or total is Total.RESIDENT:
        return finding
    releases = trials.all[0].releases
    holder = HolderPath.parse(finding.holder)
    for release in releases:
        is_collection = release.action == "collect"
        if (is_collection and finding.kind == "garbage" and finding.bytes_per_second) or release.action == "empty":
            return replace(finding, released_share=_clamp((total.read(release.freed) or 0.0) / gain))
    shares = _entry_shares(trials, total, gain)
    owner = max(shares, key=shares.__getitem__, default=None)
    is_nameless = finding.holder in (None, NATIVE_CODE) or (holder and not holder.is_whole and str(holder) == owner)
    if owner and is_nameless and shares[owner] >= _OWNER_SHARE:
        return replace(finding, holder=owner, released_share=shares[owner])
    own_shares = [share for entry, share in shares.items() if holder and holder.starts_with(HolderPath.parse(entry))]
    return replace(finding, released_share=next((share for share in own_shares if share >= _LEAST_SHARE), None))


def _own_gain(trials: Trials, total: Total) -> float:
    """Return the baseline's growth, without what tracing it left behind."""
    history = trials.history("baseline")
    samples = trials.samples("baseline")
    gain = total.gain(samples) or 0.0
    rate = trials.trigger_yardstick()
    is_traced = any(meters.DISTURBED in sample.meters for sample in samples)
    if is_traced and rate and trials.main.verdict in ALARMS and can_judge(history) and not total.is_count:
        return min(gain, max(rate[1] * trials.all[0].steps, Case(history).live_gain_bytes))
    return gain


def _entry_shares(trials: Trials, total: Total, gain: float) -> dict[str, float]:
    """Dropping part of the state also frees what it was set up with. A trial that grew less shows how much."""
    controls = [
        (total.gain(trials.samples(i)) or 0.0, i)
        for i, t in enumerate(trials.all)
        if i and t.releases and t.condition != "long"
    ]
    control_gain, index = min(controls, default=(gain, 0))
    if control_gain > _MOST_CONTROL_SHARE * gain:
        return {}
    control = {release.expression: total.read(release.freed) or 0.0 for release in trials.all[index].releases}
    return {
        release.expression: _clamp(
            ((total.read(release.freed) or 0.0) - control[release.expression]) / (gain - control_gain)
        )
        for release in trials.all[0].releases
        if release.expression in control and release.action == "drop"
    }


def _clamp(share: float) -> float:
    return min(max(share, 0.0), 1.0)
