"""The twin of latency.c, on mpi4py."""

import sys
from array import array
from math import inf

from mpi4py import MPI

BATCHES = 15

count = int(sys.argv[1]) // 8 if len(sys.argv) > 1 else 1
rounds = 1 + 2_000_000 // (count + 200)
world, rank = MPI.COMM_WORLD, MPI.COMM_WORLD.rank
sent, got = array("d", [1]) * count, array("d", [0]) * count
pingpong = allreduce = inf
for _ in range(BATCHES):
    start = MPI.Wtime()
    for _ in range(rounds):
        if rank == 0:
            world.Send(sent, 1)
        world.Recv(got, 1 - rank, 0)
        if rank == 1:
            world.Send(got, 0)
    pingpong = min(pingpong, (MPI.Wtime() - start) / rounds / 2)
    start = MPI.Wtime()
    for _ in range(rounds):
        world.Allreduce(sent, got)
    allreduce = min(allreduce, (MPI.Wtime() - start) / rounds)
assert set(got) == {2}
if rank == 0:
    print(f"pingpong {pingpong * 1e9:.0f} allreduce {allreduce * 1e9:.0f} on {MPI.Get_library_version().split()[0]}")
