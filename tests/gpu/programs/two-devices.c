/* A rank has buffers on two devices, and either device's context or neither is current. On a machine with one device,
 * a second context stands for the other.
 * ranks: 1 2
 * memory: device
 */
#include "buffers.h"

static Place second_place(void)
{
    CUdevice device;
    CUcontext context;
    int devices;
    CUDA(cuDeviceGetCount(&devices));
    if (devices > 1)
        return primary_place(1);
    CUDA(cuDeviceGet(&device, 0));
    CUDA(cuCtxCreate(&context, 0, device));
    CUDA(cuCtxPopCurrent(&context));
    return place_in(context);
}

static void between(Place from, Place to, int count, int round)
{
    Buffer out = make_in(from, DEVICE, 4 * count, round + rank), in = make_in(to, DEVICE, 4 * count, -1);
    pass_on(out, in, round);
    MPI_Reduce_local(out.at, in.at, count, MPI_UNSIGNED, MPI_SUM);
    for (int i = 0; i < count; i++)
        ((unsigned *)in.twin)[i] += word(round + rank, i);
    VERIFY(in);
    MPI_Pack(out.at, count, MPI_UNSIGNED, in.at, in.bytes, &(int){0}, WORLD);
    pattern(in.twin, in.bytes, round + rank);
    RETIRE(out), RETIRE(in);
}

/* Each of the sender's devices in turn writes to one allocation of the receiver's. */
static void into_one(const Place places[2])
{
    Buffer in = make_in(home, DEVICE, 2 * MIB, -1);
    for (int round = 0; round < 3; round++) {
        Buffer out = make_in(places[round % 2], DEVICE, in.bytes, 10 * round + rank);
        pass_on(out, in, 10 * round);
        RETIRE(out);
    }
    release(in);
}

int main(int argc, char **argv)
{
    start(argc, argv);
    Place places[] = {home, second_place()};
    for (int round = 0; round < 4; round++) {
        make_current(round % 3 == 2 ? NULL : places[round % 3].context);
        between(places[round / 2], places[round % 2], 9, 10 * round);
        between(places[round / 2], places[round % 2], MIB / 2 + 9, 10 * round);
    }
    into_one(places);
    return finish();
}
