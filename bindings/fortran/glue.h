/* What the generated Fortran entry points share. They are C because they do no more than call the C library, and a
 * profiler of the C calls is meant to see them. The conventions are those of Linux's compilers:
 * everything comes by address, the lengths of strings follow the other arguments, and an absent optional argument is a
 * null pointer. */
#ifndef FERRULE_GLUE_H
#define FERRULE_GLUE_H

#include "descriptor.h"
#include "sentinels.h"

#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Exports `function` under `name`, which is a string because some names are macros in mpi.h. */
#define PASTE(a, b) a##b
#define UNIQUE(number) PASTE(alias_, number)
#define EXPORT_AS(name, function, ...) \
    EXPORT extern __typeof__(function) UNIQUE(__COUNTER__) __asm__(name) __attribute__((alias(#function), __VA_ARGS__));
#define ALIAS(name, function) EXPORT_AS(name, function, )
#define WEAK_ALIAS(name, function) EXPORT_AS(name, function, weak)

/* Exports `function` in each spelling that some Fortran compiler gives a name. */
#define SPELLINGS(alias, lower, upper, function) \
    alias(lower, function) alias(lower "_", function) alias(lower "__", function) alias(upper, function)

/* An array section as nested loops, innermost first, around a run of adjacent bytes. */
typedef struct {
    char *address;
    ptrdiff_t run, bytes;
    int depth;
    struct {
        ptrdiff_t count, step;
    } loops[15];
} Shape;

/* The C library's side: see its `fortran.rs`. */
enum event { STARTING, COMPLETED, FREED };
void ferrule_fortran_value_size(int bytes);
void ferrule_fortran_watch(MPI_Request request, void (*notify)(void *, enum event), void *state);
void ferrule_fortran_move(const Shape *section, void *packed, bool to_section);
int ferrule_fortran_refuse(const char *call, const char *reason);
int ferrule_fortran_op_create(void (*adapter)(void *, void *, int *, MPI_Fint *, void (*)(void)),
                              void (*function)(void), MPI_Datatype only, int commute, MPI_Op *op);

static inline bool is_root(int root, MPI_Comm comm)
{
    int rank;
    return comm != MPI_COMM_NULL && PMPI_Comm_rank(comm, &rank) == MPI_SUCCESS && rank == root;
}

/* What one call has borrowed, until `finish`. */
typedef struct {
    const char *name;
    int refusal; /* an error that has been raised, in place of making the call */
    struct allocation *allocations;
    struct copy *copies;
    MPI_Datatype datatypes[3];
    int datatype_count;
} Call;

/* call.c */
void *allocate(Call *call, size_t bytes);
void release(Call *call, int code, MPI_Request *request);
MPI_Aint *widen(Call *call, const MPI_Fint *values, MPI_Fint count);
int blocks_of(MPI_Comm comm);
int neighbors_of(MPI_Comm comm, bool sending);

/* Room for `count` handles in C's form: the array `few` on the stack, unless they are more. */
#define FEW_HANDLES 64
#define ROOM_FOR(call, few, count) ((count) <= FEW_HANDLES ? (few) : allocate(call, (count) * sizeof *(few)))

static inline void finish(Call *call, int code, MPI_Request *request)
{
    if (call->allocations || call->copies || call->datatype_count)
        release(call, code, request);
}

/* strings.c */
char *string_of(Call *call, const char *text, size_t length, bool trim_start);
char *string_room(Call *call);
void store_string(char *text, size_t length, const char *string);
char **strings_of(Call *call, const char *texts, size_t length, int count);
char **argv_of(Call *call, const char *texts, size_t length);
char ***argvs_of(Call *call, const char *texts, size_t length, int count);

/* sections.c */
typedef struct {
    void *address;
    MPI_Count count;
    MPI_Datatype datatype;
} Data;

void *contiguous(Call *call, const Descriptor *array);
void *staged(Call *call, const Descriptor *array, bool written);
Data described(Call *call, const Descriptor *array, MPI_Count count, MPI_Datatype datatype, bool written,
               bool may_copy);
void settle_copies(void *copies, enum event event);

#endif
