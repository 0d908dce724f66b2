"""A series → its shape, rate and uncertainty."""
