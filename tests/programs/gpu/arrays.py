"""An array on the GPU that describes itself as CuPy's and PyTorch's do:  arrays.py FOR_OTHERS_LIBRARY"""

import ctypes
import sys

from mpi4py import MPI

world, helper = MPI.COMM_WORLD, ctypes.CDLL(sys.argv[1])
helper.device_array.restype = ctypes.c_void_p
assert "Ferry" in MPI.Get_library_version()


class DeviceArray:
    def __init__(self, values):
        self.host = (ctypes.c_int * len(values))(*values)
        self.bytes = ctypes.c_size_t(ctypes.sizeof(self.host))
        self.address = helper.device_array(self.host, self.bytes)
        self.__cuda_array_interface__ = {"shape": (len(values),), "typestr": "<i4", "data": (self.address, False), "version": 3}

    def values(self):
        helper.fetch(self.host, ctypes.c_void_p(self.address), self.bytes)
        return list(self.host)


for count in 3, 100_000:
    out, into = DeviceArray(range(world.rank, world.rank + count)), DeviceArray([0] * count)
    before = (world.rank - 1) % world.size
    world.Sendrecv(out, (world.rank + 1) % world.size, recvbuf=into, source=before)
    assert into.values() == list(range(before, before + count))
    world.Allreduce(out, into, MPI.MAX)
    assert into.values() == list(range(world.size - 1, world.size - 1 + count))
