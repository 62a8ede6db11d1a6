/* What the parts of the driver's test share. */
#ifndef SELFTEST_H
#define SELFTEST_H

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cuda.h"
#include "stand-in.h"

#define CHECK(condition) check(!!(condition), 1, #condition, __FILE__, __LINE__)
#define OK(call) check(call, CUDA_SUCCESS, #call, __FILE__, __LINE__)
#define FAILS(call, error) check(call, CUDA_ERROR_##error, #call, __FILE__, __LINE__)
#define COUNTED(name, value) check(standInCounter(#name), value, #name, __FILE__, __LINE__)
void check(long long found, long long expected, const char *what, const char *file, int line);

/* The length of most buffers here. */
#define SIZE 4096
#define AT(host) ((CUdeviceptr)(host))

/* Each of these is made in the current context. The buffers have SIZE bytes of the value given. */
CUdeviceptr device_buffer(char value);
char *pinned_buffer(char value);
CUstream new_stream(unsigned flags);
CUevent new_event(void);

/* Whether all SIZE bytes have the value. This reads device memory by a synchronous copy on the default stream. */
bool holds(CUdeviceptr buffer, char value);
bool cpu_faults_at(CUdeviceptr address);
/* An attribute from cuPointerGetAttributes. */
unsigned long long attribute(CUpointer_attribute which, CUdeviceptr address);
#define ATTRIBUTE(name, address) attribute(CU_POINTER_ATTRIBUTE_##name, address)

/* Starts this program again to play a part, with one more variable if `setting` is not NULL. The descriptor is a
 * socket to its standard input. */
pid_t start_part(const char *part, char *setting, int *socket);
int status_of(pid_t child);

void test_contexts(void), test_memory(void), test_copies(void), test_streams(void), test_ipc(void);
void play_exporter(void), play_refused(void);

#endif
