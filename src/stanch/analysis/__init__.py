"""Recording → `Diagnosis`, as small pure passes."""
