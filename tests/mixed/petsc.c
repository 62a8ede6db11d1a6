/* The `sum` of sum.c, by PETSc. */
#include <petscvec.h>

long sum(MPI_Comm comm, long mine)
{
    Vec vector;
    PetscScalar total;
    PETSC_COMM_WORLD = comm;
    PetscCallAbort(comm, PetscInitializeNoArguments());
    PetscCallAbort(comm, VecCreateMPI(comm, 1, PETSC_DETERMINE, &vector));
    PetscScalar *own;
    PetscCallAbort(comm, VecGetArray(vector, &own));
    *own = mine;
    PetscCallAbort(comm, VecRestoreArray(vector, &own));
    PetscCallAbort(comm, VecSum(vector, &total));
    PetscCallAbort(comm, VecDestroy(&vector));
    PetscCallAbort(comm, PetscFinalize());
    return total;
}
