"""Relaxes a ring of cells. The argument names a bug to plant on rank 1, and a comment marks the line that a report must name."""

import ctypes
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from mpi4py import MPI

assert MPI.Get_library_version().count("Ferry")
world = MPI.COMM_WORLD
bug = sys.argv[1] if world.rank == 1 else ""


def exchange(cell, tag):
    left, right = (world.rank - 1) % world.size, (world.rank + 1) % world.size
    return world.sendrecv(cell, dest=left, sendtag=0, source=right, recvtag=tag)  # deadlock


def relax(cell):
    if bug == "crash":
        ctypes.memset(8, 0, 1)  # crash
    if bug == "exception":
        cell /= 0  # exception
    while bug == "spin": cell += 0  # spin
    time.sleep(0.1 if bug == "imbalance" else 1000 if sys.argv[1] == "exception" else 0.002)
    return cell / 2


workers = ThreadPoolExecutor(2)
cell = workers.submit(float, world.rank).result()
for step in range(10):
    cell = relax(exchange(cell, int(bug == "deadlock" and step == 3)))
    world.Barrier()  # imbalance
