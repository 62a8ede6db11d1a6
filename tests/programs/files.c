/* Collective writes leave the holes of their views alone; pointers, external32 and a user's representation put the
 * right bytes in the file; and a full disk or a missing file is an error of the right class.
 * ranks: 1 3
 */
#include "check.h"
#include <stdint.h>

enum { ROWS = 3000, MODE = MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE };
static int rank, size;

static MPI_File fresh(void)
{
    MPI_File file;
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "cb_buffer_size", "5000");
    MPI_Info_set(info, "cb_nodes", "2");
    CHECK(MPI_File_open(MPI_COMM_WORLD, "files.tmp", MODE, info, &file) == MPI_SUCCESS);
    MPI_File_set_errhandler(file, MPI_ERRORS_ARE_FATAL);
    MPI_Info_free(&info);
    return file;
}

/* Closes the file, which must hold exactly these bytes. */
static void holds(MPI_File file, const void *expected, int bytes)
{
    char *found = malloc(bytes + 1);
    MPI_Status status;
    int count;
    MPI_File_set_view(file, 0, MPI_BYTE, MPI_BYTE, "native", MPI_INFO_NULL);
    MPI_File_read_at(file, 0, found, bytes + 1, MPI_BYTE, &status);
    MPI_Get_count(&status, MPI_BYTE, &count);
    CHECK(count == bytes && !memcmp(found, expected, bytes));
    MPI_File_close(&file);
    free(found);
}

/* Each rank has one column of a matrix whose last column is nobody's. */
static void columns(void)
{
    int(*matrix)[size + 1] = memset(malloc(ROWS * sizeof *matrix), 0xff, ROWS * sizeof *matrix), count;
    static int mine[ROWS], back[ROWS + 5];
    MPI_File file = fresh();
    MPI_Datatype column;
    MPI_Request request;
    MPI_Status status;
    MPI_File_write_at_all(file, 0, matrix, rank == 0 ? ROWS * (size + 1) : 0, MPI_INT, MPI_STATUS_IGNORE);
    MPI_Type_create_resized(MPI_INT, 0, sizeof *matrix, &column);
    MPI_Type_commit(&column);
    MPI_File_set_view(file, rank * sizeof(int), MPI_INT, column, "native", MPI_INFO_NULL);
    for (int i = 0; i < ROWS * size; i++)
        matrix[i / size][i % size] = i;
    for (int i = 0; i < ROWS; i++)
        mine[i] = matrix[i][rank];
    MPI_File_iwrite_all(file, mine, ROWS, MPI_INT, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_File_read_at_all_begin(file, 0, back, ROWS + 5, MPI_INT);
    MPI_File_read_at_all_end(file, back, &status);
    MPI_Get_count(&status, MPI_INT, &count);
    CHECK(count == ROWS && !memcmp(back, mine, sizeof mine) && back[ROWS] == 0);
    holds(file, matrix, ROWS * sizeof *matrix);
    MPI_Type_free(&column);
    free(matrix);
}

static int one_byte(MPI_Datatype type, MPI_Aint *extent, void *state)
{
    return *extent = 1, MPI_SUCCESS;
}

static int narrow(void *values, MPI_Datatype type, int count, void *file, MPI_Offset first, void *state)
{
    for (int i = 0; i < count; i++)
        ((char *)file)[i] = ((long *)values)[first + i];
    return type == MPI_LONG ? MPI_SUCCESS : MPI_ERR_TYPE;
}

static void ordered(const char *representation, const char *expected, int width)
{
    long value = 'a' + rank;
    MPI_Offset position;
    MPI_File file = fresh();
    MPI_File_set_view(file, 0, MPI_LONG, MPI_LONG, representation, MPI_INFO_NULL);
    MPI_File_write_ordered(file, &value, 1, MPI_LONG, MPI_STATUS_IGNORE);
    MPI_File_get_position_shared(file, &position);
    CHECK(position == size);
    holds(file, expected, size * width);
}

int main(int argc, char **argv)
{
    MPI_File file;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    columns();
    ordered("external32", "\0\0\0a\0\0\0b\0\0\0c", 4);
    MPI_Register_datarep("narrow", MPI_CONVERSION_FN_NULL, narrow, one_byte, NULL);
    ordered("narrow", "abc", 1);

    FAILS(MPI_File_open(MPI_COMM_WORLD, "files.tmp", MPI_MODE_RDONLY, MPI_INFO_NULL, &file), MPI_ERR_NO_SUCH_FILE, "files.tmp");
    MPI_File_open(MPI_COMM_WORLD, "/dev/full", MPI_MODE_WRONLY, MPI_INFO_NULL, &file);
    FAILS(MPI_File_write_all(file, &rank, 1, MPI_INT, MPI_STATUS_IGNORE), MPI_ERR_NO_SPACE, "No space left");
    FAILS(MPI_File_read(file, &rank, 1, MPI_INT, MPI_STATUS_IGNORE), MPI_ERR_ACCESS, "writing only");
    CHECK(MPI_File_close(&file) == MPI_SUCCESS);
    MPI_Finalize();
}
