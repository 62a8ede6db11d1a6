/* Two ranks talk, rank 0 runs COMMAND to break their link, and they try to go on. The library must end the job.
 * usage: cut COMMAND
 */
#include "check.h"

int main(int argc, char **argv) {
    start();
    REQUIRE(argc == 2 && size == 2);
    for (int round = 0; round < 2; round++) {
        if (round == 1 && rank == 0)
            REQUIRE(system(argv[1]) == 0);
        MPI_Sendrecv(NULL, 0, MPI_BYTE, 1 - rank, 0, NULL, 0, MPI_BYTE, 1 - rank, 0, WORLD, MPI_STATUS_IGNORE);
    }
    return MPI_Finalize();
}
