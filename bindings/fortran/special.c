/* The Fortran procedures that have no counterpart in C. */
#include "glue.h"

#include <ISO_Fortran_binding.h>

/* The predefined callbacks. Values are as wide as an address, but for MPI-1's. */
#define ATTRIBUTE_CALLBACKS(name, Value)                                                                   \
    static void name##_dup(void *object, void *key, void *state, Value *old, Value *new, int *flag, int *ierror) \
    {                                                                                                      \
        *new = *old;                                                                                       \
        *flag = 1;                                                                                         \
        *ierror = MPI_SUCCESS;                                                                             \
    }
ATTRIBUTE_CALLBACKS(wide, MPI_Aint)
ATTRIBUTE_CALLBACKS(narrow, MPI_Fint)

static void null_copy(void *object, void *key, void *state, void *old, void *new, int *flag, int *ierror)
{
    *flag = 0;
    *ierror = MPI_SUCCESS;
}

static void null_delete(void *object, void *key, void *value, void *state, int *ierror)
{
    *ierror = MPI_SUCCESS;
}

#define PREDEFINED(lower, upper, function) \
    SPELLINGS(WEAK_ALIAS, lower, upper, function) SPELLINGS(ALIAS, "p" lower, "P" upper, function)
#define CALLBACKS_OF(lower, upper, dup)                                 \
    PREDEFINED(lower "_dup_fn", upper "_DUP_FN", dup)                   \
    PREDEFINED(lower "_null_copy_fn", upper "_NULL_COPY_FN", null_copy) \
    PREDEFINED(lower "_null_delete_fn", upper "_NULL_DELETE_FN", null_delete)
CALLBACKS_OF("mpi", "MPI", narrow_dup)
CALLBACKS_OF("mpi_comm", "MPI_COMM", wide_dup)
CALLBACKS_OF("mpi_type", "MPI_TYPE", wide_dup)
CALLBACKS_OF("mpi_win", "MPI_WIN", wide_dup)

/* Only the address of these matters. */
static void conversion_null(void) {}
PREDEFINED("mpi_conversion_fn_null", "MPI_CONVERSION_FN_NULL", conversion_null)
ALIAS("mpi_conversion_fn_null_c_", conversion_null)

/* The compiler cannot see that this does nothing, which is all that it is for. */
static void sync_reg(void *buffer) {}
PREDEFINED("mpi_f_sync_reg", "MPI_F_SYNC_REG", sync_reg)
WEAK_ALIAS("mpi_f_sync_reg_f08ts_", sync_reg)
ALIAS("pmpi_f_sync_reg_f08ts_", sync_reg)

/* Programs compiled against MPICH's `mpi` module call these for MPI_SIZEOF. */
#define SIZEOF(suffix, bytes)                                     \
    static void sizeof_##suffix(void *x, int *size, int *ierror)  \
    {                                                             \
        *size = bytes;                                            \
        *ierror = MPI_SUCCESS;                                    \
    }                                                             \
    ALIAS("__mpi_sizeofs_MOD_mpi_sizeof_" #suffix, sizeof_##suffix) \
    ALIAS("__mpi_sizeofs_MOD_mpi_sizeof_" #suffix "v", sizeof_##suffix)
SIZEOF(ch, 1) SIZEOF(ch1, 1) SIZEOF(l, 4) SIZEOF(l4, 4)
SIZEOF(i, 4) SIZEOF(i1, 1) SIZEOF(i2, 2) SIZEOF(i4, 4) SIZEOF(i8, 8)
SIZEOF(r, 4) SIZEOF(d, 8) SIZEOF(r4, 4) SIZEOF(r8, 8) SIZEOF(r16, 16)
SIZEOF(cx, 8) SIZEOF(dcx, 16) SIZEOF(cx8, 8) SIZEOF(cx16, 16) SIZEOF(cx32, 32)

/* Calls a reduction that takes arrays. One with a mold has only two arguments, and ignores the others. */
static void call_with_arrays(void *in, void *inout, int *length, MPI_Datatype *datatype, void (*function)(void))
{
    enum { DERIVED_TYPE = 5 };
    MPI_Aint lb, extent;
    PMPI_Type_get_extent(*datatype, &lb, &extent);
    Descriptor first = {in, -1, extent, 0, 1, DERIVED_TYPE, 0, extent, {{1, 1, *length}}}, second = first;
    second.address = inout;
    ((void (*)(Descriptor *, Descriptor *, int *, MPI_Datatype *))function)(&first, &second, length, datatype);
}

/* MPIX_Op_create, for the elements that `only` describes or, if that is null, for any. */
EXPORT void ferrule_op_create_(void (*function)(void), MPI_Datatype *only, int *commute, MPI_Op *op, int *ierror)
{
    int code = ferrule_fortran_op_create(call_with_arrays, function, *only, *commute, op);
    if (ierror)
        *ierror = code;
}

/* Detaching in the `mpi` module. Only BIND(C) calls say in the descriptor that an argument is a TYPE(C_PTR). */
static int give_back(int code, void **address, CFI_cdesc_t *variable)
{
    if (code == MPI_SUCCESS && variable->type == CFI_type_cptr && variable->rank == 0)
        *(void **)variable->base_addr = fortran_memory(*address);
    return code;
}

#define DETACH(name)                                                   \
    EXPORT void name##_fts(CFI_cdesc_t *variable, int *size, int *ierror) \
    {                                                                  \
        void *address;                                                 \
        *ierror = give_back(name(&address, size), &address, variable); \
    }
#define DETACH_FROM(name)                                                              \
    EXPORT void name##_fts(int *object, CFI_cdesc_t *variable, int *size, int *ierror) \
    {                                                                                  \
        void *address;                                                                 \
        *ierror = give_back(name(*object, &address, size), &address, variable);        \
    }
DETACH(MPI_Buffer_detach)
DETACH(PMPI_Buffer_detach)
DETACH_FROM(MPI_Comm_detach_buffer)
DETACH_FROM(PMPI_Comm_detach_buffer)
DETACH_FROM(MPI_Session_detach_buffer)
DETACH_FROM(PMPI_Session_detach_buffer)
