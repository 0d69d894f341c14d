"""Format-independent file access: atomic writes, HDF5, tables and video."""
