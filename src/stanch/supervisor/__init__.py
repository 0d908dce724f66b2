"""Start or join a process tree, meter it, and decide when to look deeper."""
