"""The arrays of CuPy and PyTorch, as far as those are installed. This needs a GPU."""

import importlib.util

from mpi4py import MPI

world = MPI.COMM_WORLD
before, after = (world.rank - 1) % world.size, (world.rank + 1) % world.size
assert "Ferry" in MPI.Get_library_version()


def cupy():
    import cupy

    return lambda start, count: cupy.arange(start, start + count, dtype="i4"), cupy.cuda.runtime.deviceSynchronize


def cupy_pool():
    import cupy as module

    module.cuda.set_allocator(module.cuda.malloc_async)
    return cupy()


def torch():
    import torch

    return lambda start, count: torch.arange(start, start + count, dtype=torch.int32, device="cuda"), torch.cuda.synchronize


def torch_segments():
    import torch as module

    module.cuda.empty_cache()
    module.cuda.memory._set_allocator_settings("expandable_segments:True")
    return torch()


for framework in cupy, cupy_pool, torch, torch_segments:
    if not importlib.util.find_spec(framework.__name__.split("_")[0]):
        continue
    numbers, synchronize = framework()
    for count in 3, 5_000, 100_001, 30_000_001:
        out, into, largest, told = (numbers(start, count) for start in (world.rank, -9, -9, world.rank))
        synchronize()
        world.Sendrecv(out, after, recvbuf=into, source=before)
        world.Allreduce(out, largest, MPI.MAX)
        world.Bcast(told, root=1)
        for array, start in (into, before), (largest, world.size - 1), (told, 1):
            assert (array == numbers(start, count)).all(), (framework.__name__, count, start)
    if world.rank == 0:
        print(framework.__name__, "passes", flush=True)
