"""Tell the user of a leak while the program is still running."""

import threading

from stanch.model.diagnosis import ALARMS
from stanch.recording.writer import Writer

_FIRST_LOOK_SECONDS = 8.0
_PATIENCE_SECONDS = 60.0
_LOOK_GAP_SECONDS = 2.0
_LOOK_GAP_GROWTH = 1.4
_LONGEST_LOOK_GAP_SECONDS = 120.0


def announce_leak(writer: Writer, ended: threading.Event) -> None:
    """Speak once, when two looks in a row find a leak."""
    if ended.wait(_FIRST_LOOK_SECONDS - _LOOK_GAP_SECONDS):
        return
    gap_seconds, was_alarm = _LOOK_GAP_SECONDS, False
    while not ended.wait(_LOOK_GAP_SECONDS if was_alarm else gap_seconds):
        gap_seconds = min(gap_seconds * _LOOK_GAP_GROWTH, _LONGEST_LOOK_GAP_SECONDS)
        recording = writer.recording()
        if all(history.process.probed and not history.process.has_grown for history in recording.histories):
            continue
        from stanch.analysis.verdict import diagnose  # Not at the top, which `run` imports before it starts.
        from stanch.reports.notice import announce

        diagnosis = diagnose(recording)
        # Until the snapshots are in, garbage looks like a leak.
        is_alarm = diagnosis.verdict in ALARMS and (
            bool(diagnosis.findings[0].holder) or diagnosis.seconds > _PATIENCE_SECONDS
        )
        if is_alarm and was_alarm and not ended.is_set() and announce(diagnosis):
            return
        was_alarm = is_alarm
