/* Ways for a rank to end badly: endings SCENE THREAD-LEVEL. */
#include "common.h"

#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>

enum { VICTIM = 3 };

/* Each survivor is waiting in another way when the victim dies. */
static void killed(void) {
    static char large[1 << 20];
    MPI_Comm survivors;
    MPI_Request requests[2];
    MPI_Status statuses[2];
    int value = 1, sum;
    return_errors();
    MPI_Comm_split(WORLD, rank == VICTIM, 0, &survivors);
    if (rank == VICTIM) {
        for (int other = 0; other < VICTIM; other++) MPI_Recv(NULL, 0, MPI_INT, other, 0, WORLD, statuses);
        raise(SIGKILL);
    }
    MPI_Irecv(&sum, 1, MPI_INT, VICTIM, 0, WORLD, &requests[0]);
    MPI_Isend(large, sizeof large, MPI_BYTE, VICTIM, 1, WORLD, &requests[1]);
    MPI_Send(NULL, 0, MPI_INT, VICTIM, 0, WORLD);
    if (rank == 0) FAILS(MPI_Recv(&sum, 1, MPI_INT, MPI_ANY_SOURCE, 2, WORLD, statuses), MPI_ERR_PROC_ABORTED);
    if (rank == 1) FAILS(MPI_Ssend(&value, 1, MPI_INT, VICTIM, 2, WORLD), MPI_ERR_PROC_ABORTED);
    if (rank == 2) FAILS(MPI_Probe(VICTIM, 2, WORLD, statuses), MPI_ERR_PROC_ABORTED);
    FAILS(MPI_Waitall(2, requests, statuses), MPI_ERR_IN_STATUS);
    for (int i = 0; i < 2; i++) CHECK(statuses[i].MPI_ERROR == MPI_ERR_PROC_ABORTED && requests[i] == MPI_REQUEST_NULL);
    FAILS(MPI_Send(&value, 1, MPI_INT, VICTIM, 0, WORLD), MPI_ERR_PROC_ABORTED);
    MPI_Isendrecv(&value, 1, MPI_INT, VICTIM, 0, NULL, 0, MPI_INT, MPI_PROC_NULL, 0, WORLD, requests);
    FAILS(MPI_Wait(requests, statuses), MPI_ERR_PROC_ABORTED);
    FAILS(MPI_Barrier(WORLD), MPI_ERR_PROC_ABORTED);
    FAILS(MPI_Allreduce(&value, &sum, 1, MPI_INT, MPI_SUM, WORLD), MPI_ERR_PROC_ABORTED);
    FAILS(MPI_Allreduce(&value, &sum, 1, MPI_INT, MPI_SUM, survivors), MPI_SUCCESS);
    CHECK(sum == VICTIM);
    FAILS(MPI_Finalize(), MPI_ERR_PROC_ABORTED);
    puts("survived");
}

/* Whether a job of one rank starts in so much private memory. If not, it must end with an error. */
static int starts_in(rlim_t bytes, const char *level) {
    int status;
    if (fork() == 0) {
        clearenv();
        CHECK(setrlimit(RLIMIT_DATA, &(struct rlimit){bytes, bytes}) == 0);
        begin("0", level);
        exit(MPI_Finalize());
    }
    CHECK(wait(&status) > 0 && WIFEXITED(status));
    status = WEXITSTATUS(status);
    CHECK(status == MPI_SUCCESS || status == MPI_ERR_NO_MEM || status == MPI_ERR_OTHER);
    return status == MPI_SUCCESS;
}

/* Finds the most memory that is too little, and tries the amounts just below it. */
static void starved(const char *level) {
    enum { STEP = 256 << 10 };
    rlim_t most = 0;
    for (rlim_t more = 1ul << 33; more >= STEP; more /= 2) most += starts_in(most + more, level) ? 0 : more;
    CHECK(starts_in(most + 4 * STEP, level));
    for (int steps = 4; steps < 64; steps++) CHECK(!starts_in(most - steps * STEP, level));
}

int main(int argc, char **argv) {
    CHECK(argc == 3);
    const char *scene = argv[1];
    if (!strcmp(scene, "early")) return MPI_Barrier(WORLD);
    if (!strcmp(scene, "starved")) return starved(argv[2]), 0;
    begin("0", argv[2]);
    if (!strcmp(scene, "killed")) return killed(), 0;
    if (!strcmp(scene, "late")) return MPI_Finalize(), MPI_Barrier(WORLD);
    /* Rank 0 has left MPI_Init, and only the launcher ends it, so the job's status is that of rank 1. */
    if (rank == 0) MPI_Send(NULL, 0, MPI_INT, 1, 0, WORLD), pause();
    MPI_Recv(NULL, 0, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
    if (!strcmp(scene, "abort")) MPI_Abort(WORLD, 42);
    if (!strcmp(scene, "abort-zero")) MPI_Abort(WORLD, 0);
    MPI_Send(NULL, 0, MPI_INT, 7, 0, WORLD);
    return 0;
}
