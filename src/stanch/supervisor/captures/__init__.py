"""Read memray's captures."""
