"""Give the records of earlier formats today's meaning. A field that they lack has a default."""

from dataclasses import replace

from stanch.model.records import Recording, Snapshot


def upgrade(recording: Recording, version: int) -> Recording:
    if version > 1:
        return recording
    histories = [replace(h, snapshots=tuple(map(_with_limits_on_containers, h.snapshots))) for h in recording.histories]
    return replace(recording, histories=tuple(histories))


def _with_limits_on_containers(snapshot: Snapshot) -> Snapshot:
    """Format 1 noted a limit on the container's owner."""
    nodes = snapshot.nodes
    limited = [n._replace(limit=nodes[n.parent].limit) if n.parent >= 0 and not n.limit else n for n in nodes]
    return replace(snapshot, nodes=tuple(limited))
