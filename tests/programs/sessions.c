/* Sessions work without MPI_Init, one after another, around MPI_Init, and with a buffer of their own.
 * ranks: 1 3
 * wrappers: mpicc mpicc_abi mpicc_openmpi */
#include "check.h"

static void use_a_session(void)
{
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm;
    char name[MPI_MAX_PSET_NAME_LEN], pool[100 + MPI_BSEND_OVERHEAD];
    int room = 0, rank, size, sum, bytes;
    void *detached;

    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &session);
    MPI_Session_get_nth_pset(session, MPI_INFO_NULL, 0, &room, NULL);
    MPI_Session_get_nth_pset(session, MPI_INFO_NULL, 0, &room, name);
    CHECK(room == sizeof "mpi://WORLD" && strcmp(name, "mpi://WORLD") == 0);
    FAILS(MPI_Group_from_session_pset(session, "mpi://MOON", &group), MPI_ERR_ARG, "mpi://MOON");
    MPI_Group_from_session_pset(session, name, &group);
    MPI_Comm_create_from_group(group, "org.example.test", MPI_INFO_NULL, MPI_ERRORS_RETURN, &comm);
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, comm);
    CHECK(sum == size * (size - 1) / 2);

    FAILS(MPI_Bsend(&rank, 1, MPI_INT, rank, 0, comm), MPI_ERR_BUFFER, "needs a buffer");
    MPI_Session_attach_buffer(session, pool, sizeof pool);
    CHECK(MPI_Bsend(&rank, 1, MPI_INT, (rank + 1) % size, 0, comm) == MPI_SUCCESS);
    MPI_Recv(&sum, 1, MPI_INT, MPI_ANY_SOURCE, 0, comm, MPI_STATUS_IGNORE);
    MPI_Session_detach_buffer(session, &detached, &bytes);
    CHECK((sum + 1) % size == rank && detached == pool && bytes == sizeof pool);

    MPI_Group_free(&group);
    MPI_Comm_disconnect(&comm);
    CHECK(MPI_Session_finalize(&session) == MPI_SUCCESS && session == MPI_SESSION_NULL);
}

int main(void)
{
    int initialized;
    use_a_session();
    use_a_session();
    CHECK(!MPI_Initialized(&initialized) && !initialized);
    MPI_Init(NULL, NULL);
    use_a_session();
    MPI_Finalize();
    use_a_session();
}
