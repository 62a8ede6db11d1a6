/* Attributes are copied and deleted as their callbacks say, and those of MPI_COMM_SELF go first in MPI_Finalize.
 * ranks: 2
 * wrappers: mpicc mpicc_abi mpicc_openmpi */
#include "check.h"

static char deleted[16];
static int refusal;

static int next_letter(MPI_Comm comm, int key, void *state, void *old, void *new, int *flag)
{
    CHECK(comm == MPI_COMM_WORLD && state == deleted);
    *(char **)new = (char *)old + 1;
    *flag = 1;
    return refusal;
}

static int forget(MPI_Comm comm, int key, void *value, void *state)
{
    int finalized;
    MPI_Finalized(&finalized);
    CHECK(!finalized && MPI_Barrier(comm) == MPI_SUCCESS);
    if (!refusal)
        strncat(deleted, value, 1);
    return refusal;
}

static char letter(MPI_Comm comm, int key)
{
    char *value;
    int flag;
    MPI_Comm_get_attr(comm, key, &value, &flag);
    return flag ? *value : 0;
}

int main(void)
{
    int stepping, copied, dropped, for_types, flag, *bound;
    char *value;
    MPI_Comm copy;
    MPI_Datatype type;

    MPI_Init(NULL, NULL);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, &bound, &flag);
    CHECK(flag && *bound >= 32767 && MPI_Send(NULL, 0, MPI_INT, MPI_PROC_NULL, *bound, MPI_COMM_WORLD) == MPI_SUCCESS);
    FAILS(MPI_Comm_set_attr(MPI_COMM_WORLD, MPI_TAG_UB, NULL), MPI_ERR_KEYVAL, "MPI_Comm_set_attr");

    MPI_Comm_create_keyval(next_letter, forget, &stepping, deleted);
    MPI_Comm_create_keyval(MPI_COMM_DUP_FN, forget, &copied, NULL);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, MPI_COMM_NULL_DELETE_FN, &dropped, NULL);
    MPI_Comm_set_attr(MPI_COMM_WORLD, stepping, "ab");
    MPI_Comm_set_attr(MPI_COMM_WORLD, copied, "x");
    MPI_Comm_set_attr(MPI_COMM_WORLD, copied, "c");
    MPI_Comm_set_attr(MPI_COMM_WORLD, dropped, "d");
    MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    CHECK(letter(copy, stepping) == 'b' && letter(copy, copied) == 'c' && !letter(copy, dropped));

    refusal = MPI_ERR_QUOTA;
    CHECK(MPI_Comm_free(&copy) == MPI_ERR_QUOTA && letter(copy, copied) == 'c');
    refusal = MPI_SUCCESS;
    MPI_Comm_free(&copy);
    CHECK(strcmp(deleted, "xcb") == 0);

    MPI_Type_create_keyval(MPI_TYPE_DUP_FN, MPI_TYPE_NULL_DELETE_FN, &for_types, NULL);
    FAILS(MPI_Comm_set_attr(MPI_COMM_WORLD, for_types, NULL), MPI_ERR_KEYVAL, "not made for a communicator");
    MPI_Type_set_attr(MPI_INT, for_types, "t");
    MPI_Type_dup(MPI_INT, &type);
    MPI_Type_get_attr(type, for_types, &value, &flag);
    CHECK(flag && *value == 't');

    MPI_Comm_set_attr(MPI_COMM_SELF, stepping, "1");
    MPI_Comm_set_attr(MPI_COMM_SELF, copied, "2");
    MPI_Comm_free_keyval(&copied);
    CHECK(copied == MPI_KEYVAL_INVALID);
    MPI_Finalize();
    CHECK(strcmp(deleted, "xcb21ca") == 0);
}
