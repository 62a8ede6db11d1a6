/* Each way to write and read a file, through interleaved views and in three representations. The file holds the same
 * bytes as after a write from host memory, and a read that meets its end leaves the rest of the buffer alone.
 * ranks: 1 2 3
 */
#include "shapes.h"

enum { AT, AT_ALL, NONBLOCKING, NONBLOCKING_ALL, SPLIT, ORDERED, WAYS };
enum { MODE = MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE };

/* The representation "inverted" has every bit flipped. Its callbacks use the CPU, so they need host memory. */
static int invert(const int *from, int *to, int count)
{
    for (int i = 0; i < count; i++)
        to[i] = ~from[i];
    return MPI_SUCCESS;
}

static int to_file(void *values, MPI_Datatype type, int count, void *file, MPI_Offset first, void *state)
{
    return invert((int *)values + first, file, count);
}

static int from_file(void *values, MPI_Datatype type, int count, void *file, MPI_Offset first, void *state)
{
    return invert(file, (int *)values + first, count);
}

static int four_bytes(MPI_Datatype type, MPI_Aint *extent, void *state)
{
    return *extent = 4, MPI_SUCCESS;
}

/* The ranks take turns by rows, unless they share the file's pointer. */
static void view(MPI_File file, int way, const char *representation)
{
    MPI_Datatype row, spaced;
    MPI_Type_contiguous(ROW, MPI_INT, &row);
    MPI_Type_create_resized(row, 0, 4 * ROW * size, &spaced);
    MPI_Type_commit(&spaced);
    if (way == ORDERED)
        MPI_File_set_view(file, 0, MPI_INT, MPI_INT, representation, MPI_INFO_NULL);
    else
        MPI_File_set_view(file, 4 * ROW * rank, MPI_INT, spaced, representation, MPI_INFO_NULL);
    MPI_Type_free(&row);
    MPI_Type_free(&spaced);
}

static MPI_File fresh(const char *name, int way, const char *representation)
{
    MPI_File file;
    CHECK(MPI_File_open(WORLD, name, MODE, MPI_INFO_NULL, &file) == MPI_SUCCESS);
    MPI_File_set_errhandler(file, MPI_ERRORS_ARE_FATAL);
    view(file, way, representation);
    return file;
}

/* Defines `read_data` or `write_data`, which gives the number of ints that it has moved. */
#define DEFINE(verb)                                                                           \
    static int verb##_data(MPI_File file, int way, char *buffer, Shape layout)                 \
    {                                                                                          \
        MPI_Request request = MPI_REQUEST_NULL;                                                \
        MPI_Status status;                                                                     \
        int ints;                                                                              \
        buffer += layout.origin;                                                               \
        if (way == AT)                                                                         \
            MPI_File_##verb##_at(file, 0, buffer, layout.count, layout.type, &status);         \
        else if (way == AT_ALL)                                                                \
            MPI_File_##verb##_at_all(file, 0, buffer, layout.count, layout.type, &status);     \
        else if (way == NONBLOCKING)                                                           \
            MPI_File_i##verb(file, buffer, layout.count, layout.type, &request);               \
        else if (way == NONBLOCKING_ALL)                                                       \
            MPI_File_i##verb##_all(file, buffer, layout.count, layout.type, &request);         \
        else if (way == SPLIT)                                                                 \
            MPI_File_##verb##_all_begin(file, buffer, layout.count, layout.type);              \
        else                                                                                   \
            MPI_File_##verb##_ordered(file, buffer, layout.count, layout.type, &status);       \
        if (way == SPLIT)                                                                      \
            MPI_File_##verb##_all_end(file, buffer, &status);                                  \
        else if (request != MPI_REQUEST_NULL)                                                  \
            MPI_Wait(&request, &status);                                                       \
        MPI_Get_elements(&status, layout.type, &ints);                                         \
        return ints;                                                                           \
    }
DEFINE(read)
DEFINE(write)

static char *contents(MPI_File file, int bytes)
{
    char *all = malloc(bytes + 1);
    MPI_Status status;
    MPI_Barrier(WORLD);
    MPI_File_set_view(file, 0, MPI_BYTE, MPI_BYTE, "native", MPI_INFO_NULL);
    MPI_File_read_at(file, 0, all, bytes + 1, MPI_BYTE, &status);
    CHECK(count_of(&status, MPI_BYTE) == bytes);
    return all;
}

static void there_and_back(int way, const char *representation, int which, int rows)
{
    Shape layout = shape(which, rows);
    Buffer out = make(layout.bytes, rank), in = make(layout.bytes, -1);
    MPI_File file = fresh("tried.tmp", way, representation), model = fresh("model.tmp", way, representation);
    int ints = ROW * rows, bytes = 4 * ints * size;
    CASE("way %d, %s, %d rows of %s", way, representation, rows, SHAPE_NAMES[which]);
    write_data(model, way, out.twin, layout);
    CHECK(write_data(file, way, out.at, layout) == ints);
    char *found = contents(file, bytes), *expected = contents(model, bytes);
    CHECK(!memcmp(found, expected, bytes));

    view(file, way, representation);
    CHECK(read_data(file, way, in.at, layout) == ints);
    expect(in, layout, layout, rank);
    VERIFY(in);

    /* The last rank's data now end in the middle of a row. */
    MPI_Barrier(WORLD);
    MPI_File_set_size(file, bytes - 4 * 5);
    MPI_File_set_size(model, bytes - 4 * 5);
    view(file, way, representation), view(model, way, representation);
    fill(in, -2);
    read_data(model, way, in.twin, layout);
    CHECK(read_data(file, way, in.at, layout) == ints - (rank == size - 1 ? 5 : 0));
    RETIRE(in), RETIRE(out);

    MPI_File_close(&file);
    MPI_File_close(&model);
    MPI_Type_free(&layout.type);
    free(found), free(expected);
}

int main(int argc, char **argv)
{
    enum { LONG = MIB / (4 * ROW) + 33 };
    start(argc, argv);
    MPI_Register_datarep("inverted", from_file, to_file, four_bytes, NULL);
    for (int way = 0; way < WAYS; way++) {
        there_and_back(way, "native", way + 2, 7);
        there_and_back(way, "external32", way, 7);
        there_and_back(way, "inverted", CONTIGUOUS, 7);
    }
    there_and_back(ORDERED, "native", CONTIGUOUS, LONG);
    there_and_back(NONBLOCKING_ALL, "native", VECTOR, LONG);
    there_and_back(AT_ALL, "external32", PLANE, LONG);
    return finish();
}
