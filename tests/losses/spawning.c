/* `spawning parent|child RANK MICROSECONDS` has that rank die so long after its spawn has begun. No other may hang. */
#include <mpi.h>
#include <mpi-ext.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>

static void die(int number) { raise(SIGKILL); }

static void die_if_chosen(const char *role, char **argv)
{
    if (strcmp(argv[1], role) == 0 && strcmp(argv[2], getenv("PMI_RANK")) == 0) {
        signal(SIGALRM, die);
        setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = atoi(argv[3])}, NULL);
    }
}

int main(int argc, char **argv)
{
    int is_child = argc > 4, code = MPI_SUCCESS;
    MPI_Comm both, merged;
    if (is_child)
        die_if_chosen("child", argv);
    MPI_Init(NULL, NULL);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_get_parent(&both);
    if (!is_child) {
        char *arguments[] = {argv[1], argv[2], argv[3], "spawned", NULL};
        MPIX_Comm_agree(MPI_COMM_WORLD, &(int){0});
        die_if_chosen("parent", argv);
        code = MPI_Comm_spawn(argv[0], arguments, 2, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &both, MPI_ERRCODES_IGNORE);
    }
    if (code == MPI_SUCCESS) {
        MPI_Comm_set_errhandler(both, MPI_ERRORS_RETURN);
        code = MPI_Intercomm_merge(both, is_child, &merged);
    }
    if (code != MPI_SUCCESS && code != MPIX_ERR_PROC_FAILED)
        printf("wrong: error code %d\n", code);
    return MPI_Finalize();
}
