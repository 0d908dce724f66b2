"""The versioned file. docs/reports.md describes it."""
