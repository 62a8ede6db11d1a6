/* From Fortran's sentinels to C's. The C library defines them, in its `mpich.c` or `openmpi.c`. */
#ifndef FERRULE_SENTINELS_H
#define FERRULE_SENTINELS_H

#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>

#define EXPORT __attribute__((visibility("default")))

/* Whether `address` is a sentinel, which has one place in Open MPI's ABI, and in MPICH's a second for its mpi_f08. */
#ifdef OPEN_MPI
extern MPI_Fint mpi_fortran_bottom_, mpi_fortran_in_place_, mpi_fortran_buffer_automatic_;
extern MPI_Fint mpi_fortran_errcodes_ignore_, mpi_fortran_unweighted_, mpi_fortran_weights_empty_;
extern char mpi_fortran_argv_null_, mpi_fortran_argvs_null_;
extern MPI_F08_status mpi_fortran_status_ignore_, mpi_fortran_statuses_ignore_;
#define IS(address, name, mpich, mpich_f08) ((const void *)(address) == &mpi_fortran_##name##_)
#define BUFFER_AUTOMATIC mpi_fortran_buffer_automatic_
#else
#define LINKED(name) __mpi_f08_link_constants_MOD_mpi_##name
extern MPI_Fint mpipriv1_[7], mpipriv2_[6], mpifcmb5_, mpifcmb9_, mpifcmba_, MPIR_F08_MPI_BOTTOM, MPIR_F08_MPI_IN_PLACE;
extern MPI_Fint LINKED(buffer_automatic), LINKED(errcodes_ignore), LINKED(unweighted), LINKED(weights_empty);
extern char mpiprivc_[2], LINKED(argv_null), LINKED(argvs_null);
extern MPI_F08_status MPIR_F08_MPI_STATUS_IGNORE_OBJ, MPIR_F08_MPI_STATUSES_IGNORE_OBJ[1];
#define IS(address, name, mpich, mpich_f08) ((const void *)(address) == &mpich || (const void *)(address) == &mpich_f08)
#define BUFFER_AUTOMATIC mpifcmba_
#endif

static inline void *buffer_of(void *address)
{
    if (IS(address, bottom, mpipriv1_[0], MPIR_F08_MPI_BOTTOM))
        return MPI_BOTTOM;
    return IS(address, in_place, mpipriv1_[1], MPIR_F08_MPI_IN_PLACE) ? MPI_IN_PLACE : address;
}

static inline void *memory_of(void *address)
{
    return IS(address, buffer_automatic, mpifcmba_, LINKED(buffer_automatic)) ? MPI_BUFFER_AUTOMATIC : buffer_of(address);
}

static inline void *fortran_memory(void *address)
{
    return address == MPI_BUFFER_AUTOMATIC ? &BUFFER_AUTOMATIC : address;
}

/* A Fortran status has the layout of a C one. */
static inline MPI_Status *status_of(void *status)
{
    bool is_ignored = IS(status, status_ignore, mpipriv1_[2], MPIR_F08_MPI_STATUS_IGNORE_OBJ) ||
                      IS(status, statuses_ignore, mpipriv2_[0], MPIR_F08_MPI_STATUSES_IGNORE_OBJ);
    return is_ignored ? MPI_STATUS_IGNORE : status;
}

static inline int *weights_of(int *weights)
{
    if (IS(weights, unweighted, mpifcmb5_, LINKED(unweighted)))
        return MPI_UNWEIGHTED;
    return IS(weights, weights_empty, mpifcmb9_, LINKED(weights_empty)) ? MPI_WEIGHTS_EMPTY : weights;
}

static inline int *errcodes_of(int *codes)
{
    return IS(codes, errcodes_ignore, mpipriv2_[5], LINKED(errcodes_ignore)) ? MPI_ERRCODES_IGNORE : codes;
}

static inline bool is_argv_null(const char *texts)
{
    return IS(texts, argv_null, mpiprivc_[1], LINKED(argv_null));
}

static inline bool is_argvs_null(const char *texts)
{
    return IS(texts, argvs_null, mpiprivc_[0], LINKED(argvs_null));
}

/* These are one function, but a program that is not position-independent gives each name an address of its own. */
EXPORT void mpi_conversion_fn_null_(void), mpi_conversion_fn_null_c_(void);
EXPORT void __mpi_f08_callbacks_MOD_mpi_conversion_fn_null(void), __mpi_f08_callbacks_MOD_mpi_conversion_fn_null_c(void);

static inline void *function_of(void (*function)(void))
{
    bool is_null = function == mpi_conversion_fn_null_ || function == mpi_conversion_fn_null_c_ ||
                   function == __mpi_f08_callbacks_MOD_mpi_conversion_fn_null ||
                   function == __mpi_f08_callbacks_MOD_mpi_conversion_fn_null_c;
    return is_null ? NULL : (void *)function;
}

#endif
