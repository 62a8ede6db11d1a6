/* What the wrappers of MPI's calls are made from. */
#ifndef RELOCATE_H
#define RELOCATE_H

#include <stdint.h>

/* Every argument of a wrapped call is an integer or a pointer, and has a register or a word of the stack to itself.
 * Passing each on as a whole word makes one library serve all of MPI's ABIs, whose handles differ in size. */
typedef uintptr_t word;

/* The device address for a buffer, if this rank relocates. Sentinels such as MPI_IN_PLACE do not change. */
word relocate(word buffer);

void *find_next(const char *name);

/* The MPI library's own function. It is found when first called, so the preloaded library has no undefined MPI symbol
 * and is harmless in a launcher or a shell. */
#define NEXT(name)                                                                                                     \
    ({                                                                                                                 \
        static void *_Atomic next;                                                                                     \
        (__typeof__(name) *)(next ?: (next = find_next(#name)));                                                       \
    })

#endif
