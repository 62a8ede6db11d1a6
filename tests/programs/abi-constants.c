/* Whatever comes out of the library, or goes into a callback, is in the program's ABI.
 * ranks: 2
 * wrappers: mpicc mpicc_abi mpicc_openmpi */
#include "check.h"

static MPI_Datatype pair;

static void add_pairs(void *in, void *inout, MPI_Count *length, MPI_Datatype *type)
{
    CHECK(*type == pair);
    for (MPI_Count i = 0; i < 2 * *length; i++)
        ((int *)inout)[i] += ((int *)in)[i];
}

static int query(void *state, MPI_Status *status)
{
    status->MPI_SOURCE = MPI_PROC_NULL;
    status->MPI_TAG = 17;
    MPI_Status_set_cancelled(status, 1);
    return MPI_Status_set_elements_c(status, MPI_BYTE, 5000000000);
}

static int refuse(void *state) { return MPI_ERR_IO; }
static int ignore(void *state, int complete) { return MPI_SUCCESS; }

static void ranks(int rank)
{
    MPI_Comm line;
    MPI_Group world, self;
    int before, after, kind, asked[3] = {0, 1, MPI_PROC_NULL}, found[3];
    MPI_Cart_create(MPI_COMM_WORLD, 1, (int[]){2}, (int[]){0}, 0, &line);
    MPI_Cart_shift(line, 0, 1, &before, &after);
    CHECK(before == (rank ? 0 : MPI_PROC_NULL) && after == (rank ? MPI_PROC_NULL : 1));
    CHECK(!MPI_Topo_test(line, &kind) && kind == MPI_CART);
    CHECK(!MPI_Comm_compare(line, MPI_COMM_WORLD, &kind) && kind == MPI_CONGRUENT);
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Comm_group(MPI_COMM_SELF, &self);
    MPI_Group_translate_ranks(world, 3, asked, self, found);
    CHECK(found[rank] == 0 && found[1 - rank] == MPI_UNDEFINED && found[2] == MPI_PROC_NULL);
    MPI_Dist_graph_create_adjacent(line, 0, NULL, MPI_UNWEIGHTED, 0, NULL, MPI_UNWEIGHTED, MPI_INFO_NULL, 0, &line);
    CHECK(!MPI_Dist_graph_neighbors_count(line, &before, &after, &kind) && !kind);
}

static void datatypes(void)
{
    MPI_Datatype type, inner;
    int integers[8], counts[3], combiner;
    MPI_Type_create_darray(2, 1, 1, (int[]){6}, (int[]){MPI_DISTRIBUTE_CYCLIC}, (int[]){MPI_DISTRIBUTE_DFLT_DARG},
                           (int[]){2}, MPI_ORDER_FORTRAN, MPI_DOUBLE_INT, &type);
    MPI_Type_get_envelope(type, &counts[0], &counts[1], &counts[2], &combiner);
    CHECK(combiner == MPI_COMBINER_DARRAY && counts[0] == 8 && counts[1] == 0 && counts[2] == 1);
    MPI_Type_get_contents(type, 8, 0, 1, integers, NULL, &inner);
    int expected[8] = {2, 1, 1, 6, MPI_DISTRIBUTE_CYCLIC, MPI_DISTRIBUTE_DFLT_DARG, 2, MPI_ORDER_FORTRAN};
    CHECK(inner == MPI_DOUBLE_INT && memcmp(integers, expected, sizeof expected) == 0);
    CHECK(MPI_Type_fromint(MPI_Type_toint(type)) == type);
}

/* The pair types are the only predefined handles of MPICH's ABI whose highest bits differ from those of their kind. */
static void names(void)
{
#define NAMED(type) {type, #type}
    struct {
        MPI_Datatype type;
        const char *name;
    } all[] = {NAMED(MPI_FLOAT_INT), NAMED(MPI_DOUBLE_INT), NAMED(MPI_LONG_INT), NAMED(MPI_SHORT_INT),
               NAMED(MPI_LONG_DOUBLE_INT), NAMED(MPI_CHAR), NAMED(MPI_UNSIGNED_CHAR), NAMED(MPI_SHORT),
               NAMED(MPI_UNSIGNED_SHORT), NAMED(MPI_INT)};
    enum { COUNT = sizeof all / sizeof *all };
    char name[MPI_MAX_OBJECT_NAME];
    int length;
    for (int i = 0; i < COUNT; i++)
        MPI_Type_set_name(all[i].type, all[i].name + 1);
    for (int i = 0; i < COUNT; i++)
        CHECK(!MPI_Type_get_name(all[i].type, name, &length) && strcmp(name, all[i].name + 1) == 0);
}

static void statuses(int rank)
{
    MPI_Request requests[3] = {MPI_REQUEST_NULL};
    MPI_Status statuses[3];
    MPI_Count bytes;
    int other, count, cancelled;
    MPI_Irecv(&other, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &requests[1]);
    MPI_Irecv(&other, 1, MPI_INT, MPI_PROC_NULL, 0, MPI_COMM_WORLD, &requests[2]);
    MPI_Send(&rank, 1, MPI_INT, 1 - rank, 9, MPI_COMM_WORLD);
    MPI_Waitall(3, requests, statuses);
    CHECK(statuses[0].MPI_SOURCE == MPI_ANY_SOURCE && statuses[0].MPI_TAG == MPI_ANY_TAG);
    CHECK(statuses[1].MPI_SOURCE == other && statuses[1].MPI_TAG == 9 && statuses[2].MPI_SOURCE == MPI_PROC_NULL);

    MPI_Grequest_start(query, refuse, ignore, NULL, requests);
    MPI_Grequest_complete(requests[0]);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    CHECK(MPI_Wait(requests, statuses) == MPI_ERR_IO && statuses->MPI_SOURCE == MPI_PROC_NULL);
    CHECK(!MPI_Get_count_c(statuses, MPI_BYTE, &bytes) && bytes == 5000000000);
    CHECK(!MPI_Get_count(statuses, MPI_BYTE, &count) && count == MPI_UNDEFINED);
    CHECK(!MPI_Test_cancelled(statuses, &cancelled) && cancelled);
}

int main(void)
{
    int rank, provided, major, minor, size, values[2] = {1, 10};
    void *buffer;
    MPI_Op op;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &provided);
    CHECK(provided == MPI_THREAD_SERIALIZED);
    MPI_Abi_get_version(&major, &minor);
#ifdef MPI_ABI_VERSION
    CHECK(major == MPI_ABI_VERSION && minor == MPI_ABI_SUBVERSION);
#else
    CHECK(major == -1 && minor == -1);
#endif
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    ranks(rank);
    datatypes();
    names();
    statuses(rank);
    MPI_Type_contiguous(2, MPI_INT, &pair);
    MPI_Type_commit(&pair);
    MPI_Op_create_c(add_pairs, 1, &op);
    MPI_Allreduce(MPI_IN_PLACE, values, 1, pair, op, MPI_COMM_WORLD);
    CHECK(values[0] == 2 && values[1] == 20);
    MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0);
    CHECK(!MPI_Buffer_detach(&buffer, &size) && buffer == MPI_BUFFER_AUTOMATIC);
    return MPI_Finalize();
}
