/* Long sends and receives, nonblocking collectives and passive accesses advance while a rank computes.
 * ranks: 2
 */
#include "background-transfers.h"

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    open_flag();
    run_all();
    MPI_Finalize();
}
