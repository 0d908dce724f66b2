"""Turn one process's curves, accounts and stacks into findings."""
