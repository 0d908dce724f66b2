"""`stanch bisect`'s answer."""

import json
from typing import TextIO

from stanch.model.diagnosis import Diagnosis
from stanch.model.releases import Releases
from stanch.reports import json_report, words


def render_json(diagnosis: Diagnosis, releases: Releases) -> str:
    fields = json.loads(json_report.render(diagnosis)) | {"releases": releases}
    return json.dumps(fields, default=vars, indent=2) + "\n"


def show(diagnosis: Diagnosis, releases: Releases, stream: TextIO) -> None:
    lines = [_answer(diagnosis, releases), ""]
    lines.append(
        f"  With {releases.package} {releases.installed}: {diagnosis.verdict.upper()}  {words.headline(diagnosis)}"
    )
    lines += [f"  Held by {finding.holder}" for finding in diagnosis.findings[:1] if finding.holder]
    lines += [""] * bool(releases.tried)
    width = max((len(tried.version) for tried in releases.tried), default=0)
    for tried in releases.tried:
        parts = [] if tried.bytes_per_step is None else [f"{words.size(tried.bytes_per_step)} per step"]
        parts += ["installed"] * (tried.version == releases.installed) + [tried.note or ""]
        parts += [f"with {', '.join(tried.needs)}"] * bool(tried.needs)
        lines.append(f"  {tried.version:{width}}  {tried.result:7}  {'; '.join(filter(None, parts))}".rstrip())
    for line in lines:
        print(words.for_encoding(words.printable(line), stream.encoding or "ascii"), file=stream)


def _answer(diagnosis: Diagnosis, releases: Releases) -> str:
    package, said = releases.package, []
    growing = [tried.version for tried in releases.tried if tried.result == "grows"]
    if releases.fixed_in:
        said.append(f"Upgrade {package} to {releases.fixed_in}.")
    if releases.brought_in:
        verb = "Or pin" if said else "Pin"
        said.append(f"{verb} {package} to {releases.last_clean}: the growth is there from {releases.brought_in}.")
    if releases.is_interrupted:
        return " ".join([*said, "The search was interrupted."])
    if not growing:
        cause = "gives no clear verdict" if diagnosis.verdict == "inconclusive" else "shows no leak"
        return f"Nothing to search for: with {package} {releases.installed}, the workload {cause}."
    if not said and len(growing) == 1:
        return f"No other release of {package} could be judged."
    if not said:
        return (
            f"Each release that was judged grows, from {growing[0]} to {growing[-1]}. {package} may not be the cause."
        )
    if not releases.fixed_in:
        said.append("No newer release was seen to fix it.")
    elif not releases.brought_in and growing[0] != releases.installed:
        said.append(f"The growth is there as far back as {growing[0]}.")
    return " ".join(said)
