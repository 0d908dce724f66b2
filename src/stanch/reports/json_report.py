"""The JSON that `diagnosis.schema.json`, beside this file, describes."""

import json

from stanch.model.diagnosis import Diagnosis

SCHEMA_VERSION = 1


def render(diagnosis: Diagnosis) -> str:
    return json.dumps({"schema_version": SCHEMA_VERSION, **vars(diagnosis)}, default=vars, indent=2) + "\n"
