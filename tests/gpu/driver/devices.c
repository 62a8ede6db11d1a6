/* The devices, which are alike and can all reach each other. */
#include "driver.h"

CUresult check_device(CUdevice device) {
    REQUIRE(device >= 0 && device < settings.devices, INVALID_DEVICE);
    return CUDA_SUCCESS;
}

#define ENTER_DEVICE(result)                                                                                           \
    ENTER();                                                                                                           \
    REQUIRE(result, INVALID_VALUE);                                                                                    \
    TRY(check_device(device))

CUresult cuDeviceGetCount(int *count) {
    ENTER();
    REQUIRE(count, INVALID_VALUE);
    *count = settings.devices;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *found, int device) {
    ENTER_DEVICE(found);
    *found = device;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int room, CUdevice device) {
    ENTER_DEVICE(name);
    REQUIRE(room > 0, INVALID_VALUE);
    snprintf(name, room, "Stand-in GPU %d", device);
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device) {
    ENTER_DEVICE(bytes);
    *bytes = DEVICE_BYTES;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device) {
    ENTER_DEVICE(uuid);
    *uuid = (CUuuid){"stand-in device"};
    uuid->bytes[15] = device;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device) { return cuDeviceGetUuid(uuid, device); }

CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer) {
    ENTER_DEVICE(can);
    TRY(check_device(peer));
    *can = device != peer;
    return CUDA_SUCCESS;
}

/* The attributes that are not listed are zero, which means that the device lacks the feature. */
static const int attributes[136] = {
    [CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK] = 1024,
    [CU_DEVICE_ATTRIBUTE_WARP_SIZE] = 32,
    [CU_DEVICE_ATTRIBUTE_MAX_PITCH] = MOST_PITCH,
    [CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT] = ALIGNMENT,
    [CU_DEVICE_ATTRIBUTE_GPU_OVERLAP] = 1,
    [CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT] = 1,
    [CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY] = 1,
    [CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT] = 2,
    [CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING] = 1,
    [CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR] = 8,
    [CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY] = 1,
    [CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS] = 1,
    [CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM] = 1,
    [CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED] = 1,
    [CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED] = 1,
};

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    ENTER_DEVICE(value);
    REQUIRE(attribute > 0 && attribute < sizeof attributes / sizeof *attributes, INVALID_VALUE);
    *value = attribute == CU_DEVICE_ATTRIBUTE_PCI_BUS_ID ? device + 1 : attributes[attribute];
    return CUDA_SUCCESS;
}
