"""A diagnosis as the Python interface returns it."""

from stanch.model.diagnosis import Diagnosis


class PrintableDiagnosis(Diagnosis):
    """`print` shows the report, and so does a notebook."""

    @classmethod
    def of(cls, diagnosis: Diagnosis) -> "PrintableDiagnosis":
        return cls(**vars(diagnosis))

    def __str__(self) -> str:
        from stanch.reports.terminal import as_text

        return as_text(self)

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        from stanch.reports.html import fragment

        return {"text/plain": str(self), "text/html": fragment(self)}
