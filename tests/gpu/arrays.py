"""mpi4py takes arrays in GPU memory as they are.

Usage: arrays.py cupy|torch|driver

`driver` makes its own arrays with the driver's calls, so it needs no package but mpi4py and runs on the stand-in too.
"""

import array
import ctypes
import importlib
import sys
from collections.abc import Iterable
from typing import Any, Protocol

from mpi4py import MPI  # type: ignore[import-not-found, unused-ignore]

world = MPI.COMM_WORLD
following, previous = (world.rank + 1) % world.size, (world.rank - 1) % world.size


class Library(Protocol):
    def make(self, values: Iterable[int]) -> Any:
        """An array of 32-bit integers on the device, with no work pending on it."""

    def read(self, on_device: Any) -> Any:
        """A copy in host memory, which has `tolist`."""


class CuPy:
    def __init__(self) -> None:
        self.cupy = importlib.import_module("cupy")

    def make(self, values: Iterable[int]) -> Any:
        made = self.cupy.asarray(list(values), dtype="int32")
        self.cupy.cuda.get_current_stream().synchronize()
        return made

    def read(self, on_device: Any) -> Any:
        return on_device.get()


class Torch:
    def __init__(self) -> None:
        self.torch = importlib.import_module("torch")

    def make(self, values: Iterable[int]) -> Any:
        made = self.torch.tensor(list(values), dtype=self.torch.int32, device="cuda")
        self.torch.cuda.synchronize()
        return made

    def read(self, on_device: Any) -> Any:
        return on_device.cpu()


class DeviceArray:
    def __init__(self, address: int, length: int) -> None:
        self.address, self.length = address, length
        self.__cuda_array_interface__ = {"version": 3, "data": (address, False), "shape": (length,), "typestr": "<i4"}


class Driver:
    def __init__(self) -> None:
        self.driver = ctypes.CDLL("libcuda.so.1")
        self.call("cuInit", 0)
        self.call("cuCtxCreate_v2", ctypes.byref(ctypes.c_void_p()), 0, 0)

    def call(self, name: str, *arguments: object) -> None:
        if code := getattr(self.driver, name)(*arguments):
            raise RuntimeError(f"{name} has failed with {code}")

    def copy(self, to: int, source: int, length: int) -> None:
        self.call("cuMemcpy", ctypes.c_uint64(to), ctypes.c_uint64(source), ctypes.c_size_t(4 * length))
        self.call("cuCtxSynchronize")

    def make(self, values: Iterable[int]) -> Any:
        on_host, address = array.array("i", values), ctypes.c_uint64()
        self.call("cuMemAlloc_v2", ctypes.byref(address), ctypes.c_size_t(4 * len(on_host)))
        self.copy(address.value, *on_host.buffer_info())
        return DeviceArray(address.value, len(on_host))

    def read(self, on_device: Any) -> Any:
        on_host = array.array("i", [0]) * on_device.length
        self.copy(on_host.buffer_info()[0], on_device.address, on_device.length)
        return on_host


def exercise(library: Library, length: int) -> None:
    def data_of(rank: int) -> range:
        return range(1000 * rank, 1000 * rank + length)

    def check(what: str, on_device: Any, expected: Iterable[int]) -> None:
        if library.read(on_device).tolist() != list(expected):
            raise AssertionError(f"rank {world.rank} has the wrong {length} values after {what}")

    mine, got = library.make(data_of(world.rank)), library.make([-1] * length)
    world.Sendrecv(mine, following, recvbuf=got, source=previous)
    check("Sendrecv", got, data_of(previous))

    evens = MPI.INT.Create_vector(length // 2, 1, 2).Commit()
    MPI.Request.Waitall([world.Irecv([got, 1, evens], following), world.Isend([mine, length // 2, MPI.INT], previous)])
    merged = list(data_of(previous))
    merged[::2] = data_of(following)[: length // 2]
    check("a receive of a vector", got, merged)

    sums = [sum(values) for values in zip(*map(data_of, range(world.size)), strict=True)]
    world.Iallreduce(mine, got).Wait()
    check("Iallreduce", got, sums)
    world.Allreduce(MPI.IN_PLACE, got)
    check("Allreduce in place", got, (world.size * value for value in sums))

    gathered = library.make([-1] * length * world.size)
    world.Allgather(mine, gathered)
    check("Allgather", gathered, (value for rank in range(world.size) for value in data_of(rank)))

    window = MPI.Win.Create(got, comm=world)
    window.Fence()
    window.Put(mine, following)
    window.Fence()
    window.Accumulate(mine, following)
    window.Fence()
    window.Free()
    check("Put and Accumulate", got, (2 * value for value in data_of(previous)))

    file = MPI.File.Open(world, "arrays.tmp", MPI.MODE_CREATE | MPI.MODE_RDWR | MPI.MODE_DELETE_ON_CLOSE)
    file.Write_at_all(4 * length * world.rank, mine)
    file.Sync()
    world.Barrier()
    file.Sync()
    file.Read_at_all(4 * length * following, got)
    file.Close()
    check("a write and a read", got, data_of(following))
    check("all of them", mine, data_of(world.rank))


def main() -> None:
    libraries: dict[str, type[Library]] = {"cupy": CuPy, "torch": Torch, "driver": Driver}
    library = libraries[sys.argv[1]]()
    for length in [6, 600_002]:
        exercise(library, length)
    sys.stdout.write(f"rank {world.rank} has finished on {MPI.Get_library_version()}\n")


if __name__ == "__main__":
    main()
