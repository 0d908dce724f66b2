"""What the operating system and the devices' drivers tell of a process."""
