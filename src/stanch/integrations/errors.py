"""What `assert_no_leak` raises."""

from stanch.model.diagnosis import Diagnosis


class LeakError(AssertionError):
    """The step leaks, or that could not be ruled out. The message is the report, and `diagnosis` has its fields."""

    def __init__(self, diagnosis: Diagnosis) -> None:
        super().__init__(str(diagnosis))
        self.diagnosis = diagnosis

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.diagnosis,)
