/* MPI_T shows the settings, and counts the bytes that are sent while a variable is started.
 * ranks: 2
 * wrappers: mpicc mpicc_abi mpicc_openmpi */
#include "check.h"

int main(void)
{
    int provided, index, count, rank, room = 4;
    char transport[64], name[128], data[1000] = {0};
    unsigned long long bytes;
    MPI_Datatype type;
    MPI_Comm node;
    MPI_T_cvar_handle setting;
    MPI_T_pvar_session session;
    MPI_T_pvar_handle counter;

    CHECK(MPI_T_cvar_get_num(&count) == MPI_T_ERR_NOT_INITIALIZED);
    MPI_T_init_thread(MPI_THREAD_SINGLE, &provided);
    CHECK(MPI_T_cvar_get_index("FERRULE_NOTHING", &index) == MPI_T_ERR_INVALID_NAME);
    CHECK(!MPI_T_cvar_get_index("FERRULE_TRANSPORTS", &index));
    MPI_T_cvar_get_info(index, name, &room, NULL, &type, NULL, NULL, NULL, NULL, NULL);
    CHECK(type == MPI_CHAR && strcmp(name, "FER") == 0);
    CHECK(!MPI_T_cvar_handle_alloc(index, NULL, &setting, &count) && count <= (int)sizeof transport);
    CHECK(!MPI_T_cvar_read(setting, transport) && MPI_T_cvar_write(setting, "tcp") == MPI_T_ERR_CVAR_SET_NEVER);
    CHECK(!MPI_T_cvar_handle_free(&setting) && MPI_T_cvar_read(setting, transport) == MPI_T_ERR_INVALID_HANDLE);

    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    /* Of several transports, the last is the one between nodes. */
    const char *comma = strrchr(transport, ',');
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_size(node, &count);
    sprintf(name, "%s_bytes_sent", count == 1 && comma ? comma + 1 : strtok(transport, ","));
    CHECK(!MPI_T_pvar_get_index(name, MPI_T_PVAR_CLASS_COUNTER, &index));
    MPI_T_pvar_session_create(&session);
    MPI_T_pvar_handle_alloc(session, index, NULL, &counter, &count);
    for (int round = 0; round < 3; round++) {
        CHECK(!(round == 1 ? MPI_T_pvar_start : MPI_T_pvar_stop)(session, MPI_T_PVAR_ALL_HANDLES));
        MPI_Sendrecv_replace(data, sizeof data, MPI_BYTE, 1 - rank, 0, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    CHECK(!MPI_T_pvar_readreset(session, counter, &bytes) && bytes == sizeof data);
    CHECK(!MPI_T_pvar_read(session, counter, &bytes) && bytes == 0);
    CHECK(!MPI_T_pvar_session_free(&session) && MPI_T_pvar_read(session, counter, &bytes) == MPI_T_ERR_INVALID_SESSION);
    MPI_Finalize();
    CHECK(!MPI_T_finalize() && MPI_T_finalize() == MPI_T_ERR_NOT_INITIALIZED);
}
