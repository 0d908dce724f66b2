"""What the meters of one process did over time."""
