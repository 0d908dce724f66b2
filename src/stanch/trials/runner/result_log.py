"""A digest of each step's result, written to a file: a list of them in the trial would itself be a leak."""

import struct

from stanch.trials.runner.values import Digest

RECORD = struct.Struct("<Id??")
"""A digest's checksum, floats, has_content and has_unread."""
_RECORDS_BUFFERED = 1024  # One write takes as long as a few quick steps.


class ResultLog:
    def __init__(self, path: str) -> None:
        self._path = path
        self._buffer = bytearray(RECORD.size * _RECORDS_BUFFERED)
        self._used_bytes = 0

    def add(self, digest: Digest) -> None:
        fields = digest.checksum, digest.floats, digest.has_content, digest.has_unread
        RECORD.pack_into(self._buffer, self._used_bytes, *fields)
        self._used_bytes += RECORD.size
        if self._used_bytes == len(self._buffer):
            self.flush()

    def flush(self) -> None:
        """The file is not kept open, since the workload may close or fork every descriptor."""
        used_bytes, self._used_bytes = self._used_bytes, 0
        if not self._path:
            return
        try:
            with open(self._path, "ab", buffering=0) as file:
                file.write(memoryview(self._buffer)[:used_bytes])
        except OSError:  # Out of descriptors or disk. Later records would be out of step, so the log ends here.
            self._path = ""
