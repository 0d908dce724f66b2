"""Paste each remedy that `stanch check` calls a cure into its workload, and confirm it without stanch. Linux only.

    python benchmarks/cures.py [options of stanch check] WORKLOAD.py

It exits with 1 if there is no cure, or if one does not hold.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

DRIVER = Path(__file__).with_name("programs") / "unwatched.py"
CURED_SHARE = 1 / 3  # check asks for a fifth of the growth in use. Resident memory also has what is free.


def run_unwatched(python, workload, change, steps):
    """A change is code, which ends in a newline, or environment variables."""
    is_code = change.endswith("\n")
    settings = {} if is_code else dict(word.split("=", 1) for word in change.split())
    output = subprocess.run(
        [python, DRIVER, workload, str(steps)],
        input=workload.read_text(encoding="utf-8") + "\n" + (change if is_code else ""),
        env={**os.environ, "PYTHONHASHSEED": "0", **settings},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    ).stdout
    return json.loads(output.splitlines()[-1])


def main(arguments):
    workload = Path(arguments[-1]).resolve()
    python = arguments[arguments.index("--python") + 1] if "--python" in arguments else sys.executable
    with tempfile.TemporaryDirectory() as folder:
        outputs = ["--json", f"{folder}/d.json", "--output", f"{folder}/r.db"]
        subprocess.run([sys.executable, "-m", "stanch", "check", *outputs, *arguments], stdout=sys.stderr)
        diagnosis = json.loads(Path(folder, "d.json").read_text(encoding="utf-8"))
    cures = [remedy for remedy in diagnosis["remedies"] if remedy["cured"]]
    if not cures:
        return 1
    untreated, failures = run_unwatched(python, workload, "", diagnosis["steps"]), 0
    for cure in cures:
        treated = run_unwatched(python, workload, cure["change"], untreated["steps"])
        is_same = all(a == b for a, b in zip(treated["results"], untreated["results"], strict=False))
        holds = treated["gained"] <= CURED_SHARE * untreated["gained"] and (is_same or bool(cure["caveat"]))
        failures += not holds
        print(
            f"{'holds' if holds else 'FAILS'}: {cure['summary']}: {untreated['gained'] / 1e6:.1f} MB in "
            f"{untreated['steps']:,} steps -> {treated['gained'] / 1e6:.1f} MB in {treated['steps']:,}, "
            f"{'same' if is_same else 'other'} results"
        )
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
