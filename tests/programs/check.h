/* Checks for the programs here. One that fails says where, and ends the process. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition)                                                            \
    do {                                                                            \
        if (!(condition)) {                                                         \
            fprintf(stderr, "%s:%d: not so: %s\n", __FILE__, __LINE__, #condition); \
            exit(1);                                                                \
        }                                                                           \
    } while (0)

/* Whether `code` is of `class`, and its message has `words`. */
static inline int is_error(int code, int class, const char *words)
{
    char text[MPI_MAX_ERROR_STRING];
    int found, length;
    MPI_Error_class(code, &found);
    MPI_Error_string(code, text, &length);
    if (found == class && strstr(text, words))
        return 1;
    fprintf(stderr, "class %d, not %d, or no \"%s\" in: %s\n", found, class, words, text);
    return 0;
}

#define FAILS(call, class, words) CHECK(is_error(call, class, words))
