/* Copies and fills: their bounds, their shapes and their counters. */
#include "selftest.h"

static void test_bounds(void) {
    CUdeviceptr a = device_buffer(1), b = device_buffer(2);
    char host[SIZE + 1];
    FAILS(cuMemcpyDtoH(host, a, SIZE + 1), INVALID_VALUE);
    FAILS(cuMemcpyAsync(a + 1, b, SIZE, NULL), INVALID_VALUE);
    FAILS(cuMemcpy(a, b, -1), INVALID_VALUE);
    FAILS(cuMemcpyDtoD(a, AT(host), 1), INVALID_VALUE);
    FAILS(cuMemcpyHtoD(a, (void *)b, 1), INVALID_VALUE);
    FAILS(cuMemcpyHtoD(a, NULL, 1), INVALID_VALUE);
    FAILS(cuMemsetD32(a, 0, SIZE / 4 + 1), INVALID_VALUE);
    FAILS(cuMemsetD16(a + 1, 0, 1), INVALID_VALUE);
    CHECK(holds(a, 1) && holds(b, 2));
    unsigned short found[4];
    OK(cuMemsetD16(a + 2, 0x1234, 2));
    OK(cuMemcpyDtoH(found, a, sizeof found));
    CHECK(!memcmp(found, (unsigned short[]){0x101, 0x1234, 0x1234, 0x101}, sizeof found));
}

static void test_2d(void) {
    unsigned char from[8][16], found[SIZE / 32][32];
    for (int i = 0; i < 8 * 16; i++) from[i / 16][i % 16] = i + 1;
    CUdeviceptr to = device_buffer(0);
    CUDA_MEMCPY2D good = {2,
                          1,
                          CU_MEMORYTYPE_HOST,
                          from,
                          .srcPitch = 16,
                          4,
                          3,
                          CU_MEMORYTYPE_UNIFIED,
                          .dstDevice = to,
                          .dstPitch = 32,
                          .WidthInBytes = 5,
                          .Height = 6},
                  bad;
    OK(cuMemcpy2DAsync(&good, NULL));
    OK(cuMemcpyDtoH(found, to, SIZE));
    for (int y = 0; y < SIZE / 32; y++)
        for (int x = 0; x < 32; x++)
            CHECK(found[y][x] == (y >= 3 && y < 9 && x >= 4 && x < 9 ? from[y - 2][x - 2] : 0));
#define REJECTED(copy, change) (bad = good, bad.change, FAILS(copy(&bad), INVALID_VALUE))
    REJECTED(cuMemcpy2D, dstPitch = 8);
    REJECTED(cuMemcpy2D, srcPitch = 1ull << 31);
    REJECTED(cuMemcpy2D, srcPitch = -16);
    REJECTED(cuMemcpy2D, dstY = SIZE / 32 - 5);
    REJECTED(cuMemcpy2DUnaligned, dstMemoryType = 0);
    /* The last row needs only its width. */
    good.dstY = SIZE / 32 - 6;
    good.dstXInBytes = 0;
    good.dstDevice += 27;
    OK(cuMemcpy2D(&good));
}

static void test_3d(void) {
    unsigned char block[16][16][16], found[2][3][4];
    for (int i = 0; i < SIZE; i++) block[i / 256][i / 16 % 16][i % 16] = i % 251;
    CUdeviceptr from = device_buffer(0);
    OK(cuMemcpyHtoD(from, block, SIZE));
    CUDA_MEMCPY3D good = {5,
                          6,
                          7,
                          .srcMemoryType = CU_MEMORYTYPE_UNIFIED,
                          .srcDevice = from,
                          .srcPitch = 16,
                          16,
                          .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
                          .dstDevice = AT(found),
                          .dstPitch = 4,
                          3,
                          4,
                          3,
                          2},
                  bad;
    standInResetCounters();
    OK(cuMemcpy3DAsync(&good, NULL));
    for (int i = 0; i < 24; i++) CHECK(found[i / 12][i / 4 % 3][i % 4] == block[7 + i / 12][6 + i / 4 % 3][5 + i % 4]);
    COUNTED(strided_copies, 1);
    COUNTED(pageable_bytes, 24);
    REJECTED(cuMemcpy3D, srcHeight = 8);
    REJECTED(cuMemcpy3D, dstHeight = 0);
    REJECTED(cuMemcpy3D, srcZ = 15);
}

static void test_counters(void) {
    CUdeviceptr a = device_buffer(1), b = device_buffer(2);
    char *pinned = pinned_buffer(0), pageable[SIZE] = {0};
    CUstream one = new_stream(CU_STREAM_NON_BLOCKING), two = new_stream(CU_STREAM_NON_BLOCKING);
    standInResetCounters();
    OK(cuMemcpyAsync(AT(pinned), a, 1, one));
    OK(cuMemcpyAsync(b, a, 20, two));
    OK(cuMemcpyAsync(b, AT(pageable), 300, two));
    FAILS(cuStreamQuery(one), NOT_READY);
    OK(cuCtxSynchronize());
    OK(cuMemcpyAsync(a, AT(pinned), 4000, one));
    COUNTED(copies, 4);
    COUNTED(strided_copies, 0);
    COUNTED(pinned_bytes, 4001);
    COUNTED(device_bytes, 20);
    COUNTED(pageable_bytes, 300);
    COUNTED(most_copies_pending, 3);
    COUNTED(device_waits, 1);
    COUNTED(default_stream_uses, 0);
    COUNTED(errors, 0);
    OK(cuMemcpy(a, b, 1));
    OK(cuMemcpyAsync(a, b, 1, new_stream(CU_STREAM_DEFAULT)));
    COUNTED(default_stream_uses, 2);
}

void test_copies(void) {
    test_bounds();
    test_2d();
    test_3d();
    test_counters();
}
