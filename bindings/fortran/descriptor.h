/* How mpi_f08 passes an array of any type and rank.
 *
 * With gfortran it comes in that compiler's own descriptor, as MPICH's ABI has it. With any other compiler, the
 * procedures that take one are BIND(C), and get the standard's descriptors for their arrays and their strings. */
#ifndef FERRULE_DESCRIPTOR_H
#define FERRULE_DESCRIPTOR_H

#include <ISO_Fortran_binding.h>
#include <stddef.h>

#ifdef STANDARD_DESCRIPTORS

typedef CFI_cdesc_t Descriptor;

#define STRING_BESIDE_ARRAY(name) ((Descriptor *)name)->base_addr, ((Descriptor *)name)->elem_len

static inline ptrdiff_t extent_of(const Descriptor *array, int dimension)
{
    return array->dim[dimension].extent;
}

static inline ptrdiff_t step_of(const Descriptor *array, int dimension)
{
    return array->dim[dimension].sm;
}

#else

/* It is unchanged since gfortran 8. */
typedef struct {
    void *base_addr;
    ptrdiff_t offset;
    size_t elem_len;
    int version;
    signed char rank, type;
    short attribute;
    ptrdiff_t span; /* the bytes in one unit of stride */
    struct {
        ptrdiff_t stride, lower, upper;
    } dim[15];
} Descriptor;

#define STRING_BESIDE_ARRAY(name) name, name##_length

static inline ptrdiff_t extent_of(const Descriptor *array, int dimension)
{
    return array->dim[dimension].upper - array->dim[dimension].lower + 1;
}

static inline ptrdiff_t step_of(const Descriptor *array, int dimension)
{
    return array->dim[dimension].stride * (array->span ? array->span : (ptrdiff_t)array->elem_len);
}

#endif
#endif
