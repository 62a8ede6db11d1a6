/* A context may be destroyed or reset between calls, and before MPI_Finalize. The library's streams, pinned memory and
 * mappings go with it, and the next context may be given the same handle and the same addresses.
 * ranks: 1 2
 * memory: device
 */
#include "buffers.h"

/* The buffers are left for the end of the context to free. */
static void talk(Place place, int round)
{
    static const int LENGTHS[] = {100, 2 * MIB + 1};
    for (int length = 0; length < LENGTH(LENGTHS); length++) {
        Buffer out = make_in(place, DEVICE, LENGTHS[length], round + rank), in = make_in(place, DEVICE, out.bytes, -1);
        Buffer staged = make_in(place, HOST, out.bytes, -2);
        pass_on(out, in, round);
        pass_on(out, staged, round);
        fill(staged, round + 5 + rank);
        pass_on(staged, in, round + 5);
        release(staged);
    }
}

int main(int argc, char **argv)
{
    CUdevice device;
    CUcontext context;
    start(argc, argv);
    make_current(NULL);
    CUDA(cuDeviceGet(&device, 0));
    for (int round = 0; round < 30; round += 10) {
        CUDA(cuCtxCreate(&context, 0, device));
        CUDA(cuCtxPopCurrent(&context));
        talk(place_in(context), round);
        CUDA(cuCtxDestroy(context));
    }
    /* The ranks take turns, so that each also sends from a context that outlives its peer's. */
    for (int round = 0; round < 4; round++) {
        talk(home, 100 + 10 * round);
        if (round % size == rank) {
            CUDA(cuDevicePrimaryCtxReset(device));
            home = primary_place(0);
        }
    }
    talk(home, 200);
    CUDA(cuDevicePrimaryCtxReset(device));
    return finish();
}
