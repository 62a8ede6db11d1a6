"""Solve a Poisson problem with PETSc's own methods, with hypre and with MUMPS, and print each answer."""

# mypy: ignore-errors

from mpi4py import MPI
from petsc4py import PETSc

SIDE = 40

matrix = PETSc.Mat().createAIJ(SIDE * SIDE, nnz=(5, 2))
for row in range(*matrix.getOwnershipRange()):
    y, x = divmod(row, SIDE)
    matrix[row, row] = 4
    for j, i in (y - 1, x), (y + 1, x), (y, x - 1), (y, x + 1):
        if 0 <= i < SIDE and 0 <= j < SIDE:
            matrix[row, j * SIDE + i] = -1
matrix.assemble()
solution, load = matrix.createVecs()
load.set(1)

PETSc.Sys.Print(MPI.Get_library_version().split()[0])
for method, preconditioner in ("cg", "jacobi"), ("cg", "gamg"), ("gmres", "hypre"), ("preonly", "lu"):
    solver = PETSc.KSP().create()
    solver.setOperators(matrix)
    solver.setType(method)
    solver.setTolerances(rtol=1e-11)
    solver.getPC().setType(preconditioner)
    if preconditioner == "lu":
        solver.getPC().setFactorSolverType("mumps")
    solver.solve(load, solution)
    assert (matrix * solution - load).norm() < 1e-6
    PETSc.Sys.Print(method, preconditioner, solver.getIterationNumber(), f"{solution.norm():.4f}")
