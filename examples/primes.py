"""Counts primes with mpi4py. Rank 0 deals out ranges, and the counts are summed.

    mpirun -n 4 python3 examples/primes.py
"""

from math import isqrt

from mpi4py import MPI

LIMIT = 20_000


def is_prime(number: int) -> bool:
    return all(number % divisor for divisor in range(2, isqrt(number) + 1))


def main() -> None:
    world = MPI.COMM_WORLD
    shares = [range(2 + rank, LIMIT, world.size) for rank in range(world.size)] if world.rank == 0 else []
    primes = world.reduce(sum(map(is_prime, world.scatter(shares))))
    if world.rank == 0:
        library = MPI.Get_library_version().split()[0]
        print(f"{primes} primes below {LIMIT}, say {world.size} ranks of {library}")


if __name__ == "__main__":
    main()
