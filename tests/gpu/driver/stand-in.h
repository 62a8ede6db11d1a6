/* What the stand-in driver has and NVIDIA's has not. A program that runs on both finds these with dlsym. */
#ifndef STAND_IN_H
#define STAND_IN_H

#ifdef __cplusplus
extern "C" {
#endif

/* One of this process's counters. An unknown name aborts.
 *
 *   copies                calls that copy
 *   strided_copies        those of them with two or three dimensions
 *   pinned_bytes          bytes copied between device or managed memory and pinned host memory
 *   pageable_bytes        the same for pageable host memory
 *   device_bytes          bytes copied from device to device within the process
 *   ipc_bytes             bytes copied to or from a mapping of another process's memory
 *   ipc_opens, ipc_closes successful calls of cuIpcOpenMemHandle and cuIpcCloseMemHandle
 *   most_copies_pending   the most asynchronous copies queued at once, over all streams
 *   device_waits          calls of cuCtxSynchronize
 *   default_stream_uses   synchronous copies and fills, and calls on a default or blocking stream
 *   queries               calls that ask for a pointer's attributes
 *   pinned_now            bytes that are pinned at present
 *   errors                calls that failed, other than with NOT_READY or because of STAND_IN_REFUSE
 */
unsigned long long standInCounter(const char *name);

/* Starts the counters afresh. `pinned_now` describes the present, so it stays. */
void standInResetCounters(void);

/* The address of device memory, in device 0's primary context, whose storage is the host memory at `host`. Addresses
 * in the first page, beyond the CPU's range or from the driver come back unchanged. It initialises the driver and
 * makes no context current. */
void *standInToShadow(const void *host);

/* The inverse of standInToShadow. Other addresses come back unchanged. */
void *standInFromShadow(const void *address);

#ifdef __cplusplus
}
#endif
#endif
