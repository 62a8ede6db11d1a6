/* One message from rank 0 to rank 1, with the driver's counters showing only what the library did for it. */
#include "shapes.h"

/* Each rank gives its own buffer and its shape. */
static inline void one_way(Buffer buffer, Shape layout)
{
    MPI_Barrier(WORLD);
    reset_counters();
    MPI_Barrier(WORLD);
    if (rank == 0)
        MPI_Send(buffer.at + layout.origin, layout.count, layout.type, 1, 0, WORLD);
    else
        MPI_Recv(buffer.at + layout.origin, layout.count, layout.type, 0, 0, WORLD, MPI_STATUS_IGNORE);
}

/* The message went from the sender's device to the receiver's in one step, and the receiver copied nothing. */
static inline void check_direct(size_t bytes)
{
    COUNTED(ipc_bytes, rank == 0 ? bytes : 0, rank == 0 ? bytes : 0);
    COUNTED(pinned_bytes, 0, 0);
    COUNTED(pageable_bytes, 0, 0);
}

/* Each byte passed once between this rank's device and host memory. */
static inline void check_staged(size_t bytes)
{
    size_t pinned = expects("pageable") ? 0 : bytes;
    COUNTED(ipc_bytes, 0, 0);
    COUNTED(pinned_bytes, pinned, pinned);
    COUNTED(pageable_bytes, bytes - pinned, bytes - pinned);
}
