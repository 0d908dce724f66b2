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
    """Speak when two looks in a row find a leak, and take it back if two in a row then find none."""
    if ended.wait(_FIRST_LOOK_SECONDS - _LOOK_GAP_SECONDS):
        return
    gap_seconds, was_news, has_alarmed = _LOOK_GAP_SECONDS, False, False
    while not ended.wait(_LOOK_GAP_SECONDS if was_news else gap_seconds):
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
        is_news = diagnosis.verdict not in (*ALARMS, "inconclusive") if has_alarmed else is_alarm
        if is_news and was_news and not ended.is_set() and announce(diagnosis):
            has_alarmed, is_news = not has_alarmed, False
        was_news = is_news
