"""Write columns of plain and compressed datasets collectively, and print what a serial reader finds."""

# mypy: ignore-errors

import hashlib

import h5py
import numpy
from mpi4py import MPI

comm = MPI.COMM_WORLD
whole = numpy.arange(600 * 90, dtype="f8").reshape(600, 90) ** 1.5
layouts = {"plain": {}, "chunked": {"chunks": (64, 16)}, "compressed": {"chunks": (64, 16), "compression": "gzip"}}
own = numpy.s_[:, comm.rank :: comm.size]

with h5py.File("data.h5", "w", driver="mpio", comm=comm) as file:
    for name, layout in layouts.items():
        dataset = file.create_dataset(name, whole.shape, whole.dtype, **layout)
        with dataset.collective:
            dataset[own] = whole[own]

with h5py.File("data.h5", "r", driver="mpio", comm=comm) as file:
    for dataset in file.values():
        with dataset.collective:
            assert (dataset[own] == whole[own]).all()

if comm.rank == 0:
    print(MPI.Get_library_version().split()[0])
    with h5py.File("data.h5", "r") as file:
        for name, dataset in file.items():
            assert (dataset[...] == whole).all()
            print(name, dataset.id.get_storage_size(), hashlib.sha256(dataset[...]).hexdigest())
