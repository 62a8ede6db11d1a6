/* Array sections with gaps, such as a(1:n:2), as the buffers of mpi_f08.
 *
 * A call sees the section as if its elements lay side by side. Where it can, a datatype describes the section, and
 * nothing is copied. Otherwise the call works on a copy, which goes back when the operation completes. */
#include "glue.h"

#include <stdlib.h>

struct copy {
    struct copy *next;
    Shape shape;
    bool written;
    max_align_t bytes[];
};

static bool has_gaps(const Descriptor *array, Shape *shape)
{
    shape->address = array->base_addr;
    shape->run = shape->bytes = array->elem_len;
    shape->depth = 0;
    for (int i = 0; i < array->rank; i++) {
        ptrdiff_t count = extent_of(array, i), step = step_of(array, i);
        /* An empty section has no gaps, nor has an assumed-size array, whose last bound is below its first. */
        if (count <= 0)
            return false;
        shape->bytes *= count;
        if (shape->depth == 0 && (count == 1 || step == shape->run)) {
            shape->run *= count;
        } else if (count > 1) {
            shape->loops[shape->depth].count = count;
            shape->loops[shape->depth++].step = step;
        }
    }
    return shape->depth > 0 && shape->run > 0;
}

/* The address of memory that the library will go on using, and so can be neither copied nor described. */
void *contiguous(Call *call, const Descriptor *array)
{
    Shape shape;
    if (has_gaps(array, &shape) && !call->refusal)
        call->refusal = ferrule_fortran_refuse(call->name, "the array section has gaps, but must be contiguous here");
    return memory_of(array->base_addr);
}

void settle_copies(void *copies, enum event event)
{
    for (struct copy *copy = copies, *next; copy; copy = next) {
        next = copy->next;
        if (event == FREED)
            free(copy);
        else if (event == STARTING || copy->written)
            ferrule_fortran_move(&copy->shape, copy->bytes, event == COMPLETED);
    }
}

void *staged(Call *call, const Descriptor *array, bool written)
{
    Shape shape;
    if (!has_gaps(array, &shape))
        return buffer_of(array->base_addr);
    struct copy *copy = allocate(NULL, sizeof *copy + shape.bytes);
    *copy = (struct copy){.shape = shape, .written = written};
    settle_copies(copy, STARTING);
    copy->next = call->copies;
    call->copies = copy;
    return copy->bytes;
}

/* The first `bytes` of the part of a section inside `depth` loops, as elements of `datatype` with `size` bytes. */
static MPI_Datatype prefix(const Shape *shape, int depth, MPI_Count bytes, MPI_Datatype datatype, MPI_Count size)
{
    MPI_Datatype result, row, parts[2];
    if (depth == 0) {
        PMPI_Type_contiguous_c(bytes / size, datatype, &result);
        return result;
    }
    MPI_Count row_bytes = shape->run, step = shape->loops[depth - 1].step;
    for (int i = 0; i < depth - 1; i++)
        row_bytes *= shape->loops[i].count;
    row = prefix(shape, depth - 1, row_bytes, datatype, size);
    PMPI_Type_create_hvector_c(bytes / row_bytes, 1, step, row, &parts[0]);
    PMPI_Type_free(&row);
    if (bytes % row_bytes == 0)
        return parts[0];
    parts[1] = prefix(shape, depth - 1, bytes % row_bytes, datatype, size);
    PMPI_Type_create_struct_c(2, (MPI_Count[]){1, 1}, (MPI_Count[]){0, bytes / row_bytes * step}, parts, &result);
    PMPI_Type_free(&parts[0]);
    PMPI_Type_free(&parts[1]);
    return result;
}

Data described(Call *call, const Descriptor *array, MPI_Count count, MPI_Datatype datatype, bool written, bool may_copy)
{
    Shape shape;
    if (!has_gaps(array, &shape) || count <= 0 || datatype == MPI_DATATYPE_NULL || call->refusal)
        return (Data){buffer_of(array->base_addr), count, datatype};

    MPI_Count lb, extent, true_lb, true_extent;
    if ((call->refusal = PMPI_Type_get_extent_c(datatype, &lb, &extent)))
        return (Data){0};
    PMPI_Type_get_true_extent_c(datatype, &true_lb, &true_extent);
    if (true_extent && (true_lb < 0 || (count - 1) * (extent > 0 ? extent : 0) + true_lb + true_extent > shape.bytes)) {
        call->refusal = ferrule_fortran_refuse(call->name, "the array section is too small for the count and datatype");
    } else if (extent > 0 && true_lb + true_extent <= extent && shape.run % extent == 0) {
        MPI_Datatype *section = &call->datatypes[call->datatype_count++];
        *section = prefix(&shape, shape.depth, count * extent, datatype, extent);
        PMPI_Type_commit(section);
        return (Data){array->base_addr, 1, *section};
    } else if (may_copy) {
        return (Data){staged(call, array, written), count, datatype};
    } else {
        call->refusal = ferrule_fortran_refuse(call->name, "an element of the datatype spans a gap of the array section");
    }
    return (Data){0};
}
