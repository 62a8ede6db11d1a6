/* What the generated Fortran entry points share. They are C because they do no more than call the C library, and a
 * profiler of the C calls is meant to see them. The conventions are gfortran's: everything comes by address, the
 * lengths of strings follow the other arguments, and an absent optional argument is a null pointer. */
#ifndef FERRULE_GLUE_H
#define FERRULE_GLUE_H

#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define EXPORT __attribute__((visibility("default")))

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

/* The C library's side: see its `fortran.rs`. */
enum event { STARTING, COMPLETED, FREED };
void ferrule_fortran_value_size(int bytes);
void ferrule_fortran_watch(MPI_Request request, void (*notify)(void *, enum event), void *state);
int ferrule_fortran_refuse(const char *call, const char *reason);
int ferrule_fortran_op_create(void (*adapter)(void *, void *, int *, MPI_Datatype *, void (*)(void)),
                              void (*function)(void), MPI_Datatype only, int commute, MPI_Op *op);

/* Sentinels. */
extern MPI_Fint mpipriv1_[7], mpipriv2_[6], mpifcmb5_, mpifcmb9_, mpifcmba_;
extern char mpiprivc_[2];
extern MPI_F08_status MPIR_F08_MPI_STATUS_IGNORE_OBJ, MPIR_F08_MPI_STATUSES_IGNORE_OBJ[1];
EXPORT void mpi_conversion_fn_null_(void), mpi_conversion_fn_null_c_(void);

static inline void *buffer_of(void *address)
{
    return address == &mpipriv1_[0] ? MPI_BOTTOM : address == &mpipriv1_[1] ? MPI_IN_PLACE : address;
}

static inline void *memory_of(void *address)
{
    return address == &mpifcmba_ ? MPI_BUFFER_AUTOMATIC : buffer_of(address);
}

static inline void *fortran_memory(void *address)
{
    return address == MPI_BUFFER_AUTOMATIC ? &mpifcmba_ : address;
}

/* A Fortran status has the layout of a C one. */
static inline MPI_Status *status_of(void *status)
{
    bool ignored = status == &mpipriv1_[2] || status == &mpipriv2_[0] || status == &MPIR_F08_MPI_STATUS_IGNORE_OBJ ||
                   status == MPIR_F08_MPI_STATUSES_IGNORE_OBJ;
    return ignored ? MPI_STATUS_IGNORE : status;
}

static inline int *weights_of(int *weights)
{
    return weights == &mpifcmb5_ ? MPI_UNWEIGHTED : weights == &mpifcmb9_ ? MPI_WEIGHTS_EMPTY : weights;
}

static inline int *errcodes_of(int *codes)
{
    return codes == &mpipriv2_[5] ? MPI_ERRCODES_IGNORE : codes;
}

static inline void *function_of(void (*function)(void))
{
    return function == mpi_conversion_fn_null_ || function == mpi_conversion_fn_null_c_ ? NULL : (void *)function;
}

static inline bool is_root(int root, MPI_Comm comm)
{
    int rank;
    return comm != MPI_COMM_NULL && PMPI_Comm_rank(comm, &rank) == MPI_SUCCESS && rank == root;
}

/* gfortran's descriptor of an assumed-shape or assumed-rank array, unchanged since version 8. */
typedef struct {
    char *address;
    ptrdiff_t offset;
    size_t element_size;
    int version;
    signed char rank, type;
    short attribute;
    ptrdiff_t span; /* the bytes in one unit of stride */
    struct {
        ptrdiff_t stride, lower, upper;
    } dimensions[15];
} Descriptor;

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
