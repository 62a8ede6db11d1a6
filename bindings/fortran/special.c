/* The Fortran procedures that have no counterpart in C. */
#include "glue.h"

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
/* The mpi_f08 of MPICH and of Open MPI has them as procedures of a module. */
#define CALLBACK(lower, upper, function) \
    PREDEFINED(lower, upper, function) ALIAS("__mpi_f08_callbacks_MOD_" lower, function)
#define CALLBACKS_OF(lower, upper, dup)                               \
    CALLBACK(lower "_dup_fn", upper "_DUP_FN", dup)                   \
    CALLBACK(lower "_null_copy_fn", upper "_NULL_COPY_FN", null_copy) \
    CALLBACK(lower "_null_delete_fn", upper "_NULL_DELETE_FN", null_delete)
CALLBACKS_OF("mpi", "MPI", narrow_dup)
CALLBACKS_OF("mpi_comm", "MPI_COMM", wide_dup)
CALLBACKS_OF("mpi_type", "MPI_TYPE", wide_dup)
CALLBACKS_OF("mpi_win", "MPI_WIN", wide_dup)

/* Only the address of these matters. */
static void conversion_null(void) {}
CALLBACK("mpi_conversion_fn_null", "MPI_CONVERSION_FN_NULL", conversion_null)
CALLBACK("mpi_conversion_fn_null_c", "MPI_CONVERSION_FN_NULL_C", conversion_null)

/* The compiler cannot see that this does nothing, which is all that it is for. */
static void sync_reg(void *buffer) {}
PREDEFINED("mpi_f_sync_reg", "MPI_F_SYNC_REG", sync_reg)
WEAK_ALIAS("mpi_f_sync_reg_f08ts_", sync_reg)
ALIAS("pmpi_f_sync_reg_f08ts_", sync_reg)
WEAK_ALIAS("mpi_f_sync_reg_f08_", sync_reg)
ALIAS("pmpi_f_sync_reg_f08_", sync_reg)
ALIAS("pmpir_f_sync_reg_f08ts_", sync_reg)

#ifdef STANDARD_DESCRIPTORS
EXPORT void MPI_Sizeof_fts(Descriptor *x, int *size, int *ierror)
{
    *size = x->elem_len;
    if (ierror)
        *ierror = MPI_SUCCESS;
}
#else
/* Calls a reduction that takes arrays. One with a mold has only two arguments, and ignores the others. */
static void call_with_arrays(void *in, void *inout, int *length, MPI_Fint *datatype, void (*function)(void))
{
    enum { DERIVED_TYPE = 5 };
    MPI_Aint lb, extent;
    PMPI_Type_get_extent(PMPI_Type_f2c(*datatype), &lb, &extent);
    Descriptor first = {in, -1, extent, 0, 1, DERIVED_TYPE, 0, extent, {{1, 1, *length}}}, second = first;
    second.base_addr = inout;
    ((void (*)(Descriptor *, Descriptor *, int *, MPI_Fint *))function)(&first, &second, length, datatype);
}

/* MPIX_Op_create, for the elements that `only` describes or, if that is null, for any. */
EXPORT void ferrule_op_create_(void (*function)(void), MPI_Fint *only, int *commute, MPI_Fint *op, int *ierror)
{
    MPI_Op made = MPI_OP_NULL;
    int code = ferrule_fortran_op_create(call_with_arrays, function, PMPI_Type_f2c(*only), *commute, &made);
    *op = PMPI_Op_c2f(made);
    if (ierror)
        *ierror = code;
}
#endif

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
#define DETACH_FROM(name, f2c)                                                              \
    EXPORT void name##_fts(MPI_Fint *object, CFI_cdesc_t *variable, int *size, int *ierror) \
    {                                                                                       \
        void *address;                                                                      \
        *ierror = give_back(name(f2c(*object), &address, size), &address, variable);        \
    }
DETACH(MPI_Buffer_detach)
DETACH(PMPI_Buffer_detach)
DETACH_FROM(MPI_Comm_detach_buffer, PMPI_Comm_f2c)
DETACH_FROM(PMPI_Comm_detach_buffer, PMPI_Comm_f2c)
DETACH_FROM(MPI_Session_detach_buffer, PMPI_Session_f2c)
DETACH_FROM(PMPI_Session_detach_buffer, PMPI_Session_f2c)
