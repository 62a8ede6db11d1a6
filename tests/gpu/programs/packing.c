/* Packing and unpacking, also in external32, give the same bytes as in host memory, whichever side is elsewhere.
 * ranks: 1
 */
#include "shapes.h"

enum { START = 3 };

static MPI_Aint pack(int is_external, const char *data, Shape layout, char *packed, int room)
{
    MPI_Aint wide = START;
    int position = START;
    if (is_external)
        MPI_Pack_external("external32", data + layout.origin, layout.count, layout.type, packed, room, &wide);
    else
        MPI_Pack(data + layout.origin, layout.count, layout.type, packed, room, &position, WORLD);
    return is_external ? wide : position;
}

static MPI_Aint unpack(int is_external, const char *packed, int room, char *data, Shape layout)
{
    MPI_Aint wide = START;
    int position = START;
    if (is_external)
        MPI_Unpack_external("external32", packed, room, &wide, data + layout.origin, layout.count, layout.type);
    else
        MPI_Unpack(packed, room, &position, data + layout.origin, layout.count, layout.type, WORLD);
    return is_external ? wide : position;
}

/* `on_host` is 1 to keep the packed side in host memory, and 2 for the other side. */
static void there_and_back(int which, int rows, int is_external, int on_host)
{
    Shape layout = shape(which, rows);
    int end = START + 4 * ROW * rows, room = end + 9;
    Buffer packed = make_in(home, on_host == 1 ? HOST : chosen_kind(), room, 1);
    Buffer data = make_in(home, on_host == 2 ? HOST : chosen_kind(), layout.bytes, 2);
    CASE("%d rows of %s, external %d, on host %d", rows, SHAPE_NAMES[which], is_external, on_host);
    pack(is_external, data.twin, layout, packed.twin, room);
    CHECK(pack(is_external, data.at, layout, packed.at, room) == end);
    VERIFY(packed), VERIFY(data);
    fill(data, 3);
    expect(data, layout, layout, 2);
    CHECK(unpack(is_external, packed.at, room, data.at, layout) == end);
    RETIRE(packed), RETIRE(data);
    MPI_Type_free(&layout.type);
}

/* A long is narrower in external32 than in memory. */
static void converted(void)
{
    Buffer data = make(2 * sizeof(long), 1), packed = make(8, 2);
    MPI_Aint position = 0;
    memcpy(data.twin, (long[]){0x01020304, -2}, data.bytes);
    store(data);
    MPI_Pack_external("external32", data.at, 2, MPI_LONG, packed.at, 8, &position);
    memcpy(packed.twin, "\1\2\3\4\xff\xff\xff\xfe", 8);
    VERIFY(packed);
    fill(data, 3);
    MPI_Unpack_external("external32", packed.at, 8, &(MPI_Aint){0}, data.at, 2, MPI_LONG);
    memcpy(data.twin, (long[]){0x01020304, -2}, data.bytes);
    RETIRE(data), RETIRE(packed);
}

int main(int argc, char **argv)
{
    start(argc, argv);
    for (int which = 0; which < SHAPES; which++)
        for (int is_external = 0; is_external < 2; is_external++) {
            for (int on_host = 0; on_host < 3; on_host++)
                there_and_back(which, 2, is_external, on_host);
            there_and_back(which, MIB / (4 * ROW) + 50, is_external, (which + is_external) % 3);
        }
    converted();
    return finish();
}
