"""A `Diagnosis`, for people and for programs."""
