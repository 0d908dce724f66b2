"""Measure stanch beside its peers: `python -m benchmarks [SECTION ...]`, on a machine that does nothing else."""

import argparse
import compileall
import os
import tempfile

import stanch
from benchmarks import accuracy, attaching, containment, interfaces, soak, watching

SECTIONS = {
    function.__name__: function
    for module in (watching, attaching, interfaces, containment, accuracy, soak)
    for function in module.SECTIONS
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
options = parser.parse_args()
if unknown := set(options.sections) - set(SECTIONS):
    parser.error(f"no such section: {', '.join(unknown)}")
compileall.compile_dir(stanch.__path__[0], quiet=1)  # As an install does.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
for name in options.sections or SECTIONS:
    print(f"\n{name}: {SECTIONS[name].__doc__}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        SECTIONS[name]()
        os.chdir("/")
