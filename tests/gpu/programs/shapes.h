/* Derived datatypes that all hold the same number of ints, so that any can be sent to any other. */
#include "buffers.h"

enum { CONTIGUOUS, VECTOR, BACKWARDS, PLANE, BOX, STRUCTS, INDEXED, NESTED, SHAPES };
static const char *const SHAPE_NAMES[] = {"contiguous", "vector",  "backwards", "plane",
                                          "box",        "structs", "indexed",   "nested"};

/* The ints of a shape are a multiple of this. */
enum { ROW = 48 };

typedef struct {
    MPI_Datatype type;
    int count;
    /* The bytes of a buffer that holds it, and the offset in that buffer which a call is given. */
    size_t bytes, origin;
} Shape;

/* Blocks of uneven lengths with uneven gaps, out of order. */
static inline MPI_Datatype scattered(int rows)
{
    int *lengths = malloc(2 * rows * sizeof(int)), *starts = malloc(2 * rows * sizeof(int));
    MPI_Datatype type;
    for (int row = 0; row < rows; row++) {
        int first = 1 + word(0, row) % (ROW - 1);
        lengths[2 * row] = first, starts[2 * row] = row * 2 * ROW + ROW;
        lengths[2 * row + 1] = ROW - first, starts[2 * row + 1] = row * 2 * ROW + row % 2;
    }
    MPI_Type_indexed(2 * rows, lengths, starts, MPI_INT, &type);
    free(lengths), free(starts);
    return type;
}

static inline Shape shape(int which, int rows)
{
    Shape made = {.count = 1};
    MPI_Datatype inner = MPI_DATATYPE_NULL;
    MPI_Aint lowest, span, unused, extent;
    switch (which) {
    case CONTIGUOUS:
        MPI_Type_contiguous(ROW, MPI_INT, &made.type);
        made.count = rows;
        break;
    case VECTOR:
        MPI_Type_vector(rows * 4, ROW / 4, ROW / 4 + 5, MPI_INT, &made.type);
        break;
    case BACKWARDS:
        MPI_Type_vector(rows, ROW, -ROW - 3, MPI_INT, &made.type);
        break;
    case PLANE:
        MPI_Type_create_subarray(2, (int[]){rows + 2, ROW + 9}, (int[]){rows, ROW}, (int[]){1, 4}, MPI_ORDER_C, MPI_INT,
                                 &made.type);
        break;
    case BOX:
        MPI_Type_create_subarray(3, (int[]){11, 8, rows + 1}, (int[]){8, 6, rows}, (int[]){2, 1, 1}, MPI_ORDER_FORTRAN,
                                 MPI_INT, &made.type);
        break;
    case STRUCTS:
        MPI_Type_create_struct(2, (int[]){5, 7}, (MPI_Aint[]){4, 32}, (MPI_Datatype[]){MPI_INT, MPI_INT}, &inner);
        MPI_Type_create_resized(inner, 0, 72, &made.type);
        made.count = rows * 4;
        break;
    case INDEXED:
        made.type = scattered(rows);
        break;
    case NESTED:
        /* The stride is no multiple of the inner one, so the rows are not those of a box. */
        MPI_Type_vector(3, ROW / 3, ROW / 3 + 2, MPI_INT, &inner);
        MPI_Type_create_hvector(rows, 1, 4 * (ROW + 11), inner, &made.type);
    }
    if (inner != MPI_DATATYPE_NULL)
        MPI_Type_free(&inner);
    MPI_Type_commit(&made.type);
    MPI_Type_get_true_extent(made.type, &lowest, &span);
    MPI_Type_get_extent(made.type, &unused, &extent);
    made.origin = lowest < 0 ? -lowest : 0;
    made.bytes = made.origin + lowest + span + (made.count - 1) * extent;
    return made;
}

/* Puts into a twin what a transfer from a buffer with the data of `seed` should leave there. It uses the library's
 * packing of host memory, which other tests check. */
static inline void expect(Buffer in, Shape to, Shape from, int seed)
{
    char *source = malloc(from.bytes), *packed = malloc(from.bytes);
    int used = 0, position = 0;
    pattern(source, from.bytes, seed);
    MPI_Pack(source + from.origin, from.count, from.type, packed, from.bytes, &used, WORLD);
    MPI_Unpack(packed, used, &position, in.twin + to.origin, to.count, to.type, WORLD);
    CHECK(used > 0 && position == used);
    free(source), free(packed);
}
