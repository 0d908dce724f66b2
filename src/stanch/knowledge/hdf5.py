from stanch.knowledge._facts import Fact

FACTS = (Fact("frames", r"(^|/)libhdf5\b| H5[A-Z]+_", "the HDF5 library's own data"),)
