"""What the snapshots of one process show, account by account."""
