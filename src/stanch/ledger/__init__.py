"""Give every byte of a process an owner, by reading its memory from outside. 64-bit Linux only.

image → blocks → pointers → owners → accounts. Only sizes and names of code leave this process.
"""
