"""The versioned file. docs/recording.md describes it."""
