"""Turn the heap into a tree of paths, while the program is paused or in a copy of it.

None of the program's code may run here. So there is no `isinstance`, `getattr`, `repr`, `len` or hashing on its
objects or classes: types are compared by identity, and attributes are read through descriptors written in C.
"""
