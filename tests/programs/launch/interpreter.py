"""Loads an MPI library by name, as an interpreter's binding does, and prints its version."""

import ctypes
import sys

library = ctypes.CDLL(sys.argv[1])
version = ctypes.create_string_buffer(8192)
assert library.MPI_Init(None, None) == 0
library.MPI_Get_library_version(version, ctypes.byref(ctypes.c_int()))
print(version.value.decode().split()[0])
assert library.MPI_Finalize() == 0
