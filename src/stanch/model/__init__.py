"""The records that pass between stages. `meters`, `paths` and `wire` stay light: the probe imports them."""
