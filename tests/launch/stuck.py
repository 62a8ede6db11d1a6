"""Rank 1 waits in a collective. Rank 0 does not make it, and may compute or crash. Usage: stuck.py [compute|crash]"""

import ctypes
import sys

from mpi4py import MPI  # type: ignore[import-not-found]


def compute() -> None:
    if "crash" in sys.argv:
        ctypes.string_at(8)  # the crash
    for _ in iter(lambda: "compute" in sys.argv, False):  # the computing line
        pass


world = MPI.COMM_WORLD
world.Barrier()  # the first barrier
if world.rank == 1:
    world.Allreduce(MPI.IN_PLACE, bytearray(1), MPI.BOR)  # the blocked line
compute()  # the call of compute
