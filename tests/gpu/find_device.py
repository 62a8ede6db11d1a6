"""Print the name of this machine's first NVIDIA GPU, or say why there is none and fail."""

import ctypes
import sys

REMEDY = "`make test-gpu` needs an NVIDIA GPU and its driver. `make test` runs these programs on a stand-in."


def main() -> None:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        sys.exit(f"The driver cannot be loaded: {error}\n{REMEDY}")
    device, name = ctypes.c_int(), ctypes.create_string_buffer(200)
    error_code = (
        driver.cuInit(0)
        or driver.cuDeviceGet(ctypes.byref(device), 0)
        or driver.cuDeviceGetName(name, len(name), device)
    )
    if error_code:
        sys.exit(f"The driver finds no device: its error is {error_code}.\n{REMEDY}")
    print("The GPU is", name.value.decode())


if __name__ == "__main__":
    main()
