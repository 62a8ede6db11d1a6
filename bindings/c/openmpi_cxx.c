/* libmpi_cxx.so.40. The mpi.h of Open MPI 4.1 defines the MPI:: classes inline, so a C++ program that includes it imports
 * these few functions even if it only makes C's calls. Each object has its handle after its table of methods. */
#include <mpi.h>
#include <stdio.h>

#define OBJECT(Handle) struct { void *methods; Handle handle; }
typedef OBJECT(MPI_Comm) Comm;
typedef OBJECT(MPI_Datatype) Datatype;
typedef OBJECT(MPI_Win) Win;

void make_comm(Comm *comm) __asm__("_ZN3MPI4CommC2Ev");
void free_datatype(Datatype *datatype) __asm__("_ZN3MPI8Datatype4FreeEv");
void free_win(Win *win) __asm__("_ZN3MPI3Win4FreeEv");

void make_comm(Comm *comm) { comm->handle = MPI_COMM_NULL; }
void free_datatype(Datatype *datatype) { MPI_Type_free(&datatype->handle); }
void free_win(Win *win) { MPI_Win_free(&win->handle); }

void ompi_op_set_cxx_callback(void)
{
    fputs("ferrule: MPI::Op::Init is not offered, since the MPI:: classes left the standard. Use MPI_Op_create.\n", stderr);
    PMPI_Abort(MPI_COMM_WORLD, MPI_ERR_UNSUPPORTED_OPERATION);
}

void ompi_mpi_cxx_op_intercept(void) __attribute__((alias("ompi_op_set_cxx_callback")));
