/* The procedures that programs import from the modules of MPICH or of Open MPI, under the names that gfortran gives them.
 * The generator adds those modules' constants and types. */
#include "glue.h"

/* A handle of mpi_f08 is one integer, so these also compare one with a handle of the older bindings. */
static int equal(MPI_Fint *a, MPI_Fint *b) { return *a == *b; }
static int unequal(MPI_Fint *a, MPI_Fint *b) { return *a != *b; }

#define SIZEOF(bytes)                                           \
    static void sizeof_##bytes(void *x, int *size, int *ierror) \
    {                                                           \
        *size = bytes;                                          \
        if (ierror)                                             \
            *ierror = MPI_SUCCESS;                              \
    }
SIZEOF(1) SIZEOF(2) SIZEOF(4) SIZEOF(8) SIZEOF(16) SIZEOF(32)

#ifdef OPEN_MPI

/* The comparisons are in one module in 4.1, and in another in 5.0. */
#define COMPARISONS_IN(module, kind) \
    ALIAS("__" module "_MOD_ompi_" kind "_op_eq", equal) ALIAS("__" module "_MOD_ompi_" kind "_op_ne", unequal)
#define COMPARISONS(kind) COMPARISONS_IN("mpi_f08_types", kind) COMPARISONS_IN("mpi_types", kind)

/* MPI_Sizeof has a procedure for each type and rank. */
#define ONE(name, bytes) WEAK_ALIAS("mpi_sizeof_" name "_", sizeof_##bytes) ALIAS("pmpi_sizeof_" name "_", sizeof_##bytes)
#define FIVE(name, bytes, a, b, c, d, e) \
    ONE(name #a, bytes) ONE(name #b, bytes) ONE(name #c, bytes) ONE(name #d, bytes) ONE(name #e, bytes)
#define SIZE(type, bytes)                                            \
    ONE(type "_scalar", bytes) FIVE(type "_r", bytes, 1, 2, 3, 4, 5) \
    FIVE(type "_r", bytes, 6, 7, 8, 9, 10) FIVE(type "_r", bytes, 11, 12, 13, 14, 15)
#define NUMBER SIZE

#else

#define IN_TYPES(name, function) ALIAS("__mpi_f08_types_MOD_" name, function)
#define COMPARISON(kind, how, function)                                                      \
    IN_TYPES("mpi_" kind "_" how, function) IN_TYPES("mpi_" kind "_f08_" how "_f", function) \
    IN_TYPES("mpi_" kind "_f_" how "_f08", function)
#define COMPARISONS(kind) COMPARISON(kind, "eq", equal) COMPARISON(kind, "neq", unequal)

/* MPI_Sizeof in the module `mpi`, which has one procedure for scalars and one for vectors, and then in mpi_f08. */
#define OLD(suffix, bytes)                                         \
    ALIAS("__mpi_sizeofs_MOD_mpi_sizeof_" #suffix, sizeof_##bytes) \
    ALIAS("__mpi_sizeofs_MOD_mpi_sizeof_" #suffix "v", sizeof_##bytes)
OLD(ch, 1) OLD(ch1, 1) OLD(l, 4) OLD(l4, 4) OLD(i, 4) OLD(i1, 1) OLD(i2, 2) OLD(i4, 4) OLD(i8, 8)
OLD(r, 4) OLD(d, 8) OLD(r4, 4) OLD(r8, 8) OLD(r16, 16) OLD(cx, 8) OLD(dcx, 16) OLD(cx8, 8) OLD(cx16, 16) OLD(cx32, 32)
#define SIZE(type, bytes) IN_TYPES("mpi_sizeof_" type, sizeof_##bytes)
#define NUMBER(type, bytes) SIZE("x" type, bytes)

static void copy_status(MPI_Status *from, MPI_Status *to, int *ierror)
{
    *to = *from;
    if (ierror)
        *ierror = MPI_SUCCESS;
}
#define CONVERSION(name) IN_TYPES("mpi_status_" name, copy_status) IN_TYPES("pmpi_status_" name, copy_status)
CONVERSION("f2f08") CONVERSION("f082f") CONVERSION("c2f08") CONVERSION("f082c")

static void assign_status(MPI_Status *to, MPI_Status *from) { *to = *from; }
IN_TYPES("mpi_status_c_assign_f08", assign_status) IN_TYPES("mpi_status_f08_assign_c", assign_status)

#endif

COMPARISONS("comm") COMPARISONS("datatype") COMPARISONS("errhandler") COMPARISONS("file") COMPARISONS("group")
COMPARISONS("info") COMPARISONS("message") COMPARISONS("op") COMPARISONS("request") COMPARISONS("session")
COMPARISONS("win")

/* The number in the name of a complex type is the bits of one of its parts. */
SIZE("character", 1) SIZE("logical", 4)
NUMBER("int8", 1) NUMBER("int16", 2) NUMBER("int32", 4) NUMBER("int64", 8)
NUMBER("real32", 4) NUMBER("real64", 8) NUMBER("real128", 16)
NUMBER("complex32", 8) NUMBER("complex64", 16) NUMBER("complex128", 32)
