"""What Python programs do. Usage: habits.py HABIT [ARGUMENT]"""

import atexit
import ctypes
import os
import sys
import threading
import time

from mpi4py import MPI  # type: ignore[import-not-found, unused-ignore]
from mpi4py.futures import MPIPoolExecutor  # type: ignore[import-not-found, unused-ignore]

world = MPI.COMM_WORLD


def fail(way: str) -> None:
    if world.rank == 0:
        if way == "at-exit":
            atexit.register(world.Dup)
            sys.excepthook = lambda _, error, __: print("its own hook has", repr(error))
        if way == "exit":
            sys.exit(3)
        raise ValueError("on purpose")
    if way == "unneeded":
        time.sleep(4)
        print("the other rank has finished")
    elif way == "polling":
        while not world.iprobe(0):
            time.sleep(0.01)
    elif way == "threads":
        threading.Thread(target=time.sleep, args=[1000], daemon=True).start()
        world.Barrier()
    else:
        world.recv(source=0)


def fork(_: str) -> None:
    if world.rank == 0:
        if os.fork() == 0:
            sys.exit()
        os.wait()
    print(world.allreduce(1), "ranks on", MPI.Get_library_version())


def pool(_: str) -> None:
    with MPIPoolExecutor() as workers:
        print(workers.num_workers, "workers give", sum(workers.map(abs, range(-9, 0))))


def rust(path: str) -> None:
    add = ctypes.CDLL(path).sum
    add.argtypes, add.restype = [ctypes.c_size_t, ctypes.c_long], ctypes.c_long
    total = add(world.Split(world.rank % 2).handle, 10**world.rank)
    sys.stdout.write(f"rank {world.rank} of {world.size} has {total}\n")


if __name__ == "__main__":
    {"fail": fail, "fork": fork, "pool": pool, "rust": rust}[sys.argv[1]](sys.argv[-1])
