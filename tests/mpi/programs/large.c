/* Messages and datatypes past 4 GiB. Each buffer is one small file, mapped over and over. */
#include "common.h"

#include <sys/mman.h>

enum { WINDOW = 4 << 20, WINDOWS = 1025, TAIL = 24 };
static const MPI_Count BYTES = (MPI_Count)WINDOW * WINDOWS + TAIL;

/* The first and the last window are memory of their own, so that a wrapped offset shows. */
static char *map_windows(void) {
    char *start = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    int file = memfd_create("window", 0);
    CHECK(start != MAP_FAILED && ftruncate(file, WINDOW) == 0);
    for (size_t i = 1; i < WINDOWS - 1; i++) {
        int flags = MAP_SHARED | MAP_FIXED | MAP_POPULATE;
        CHECK(mmap(start + i * WINDOW, WINDOW, PROT_READ | PROT_WRITE, flags, file, 0) != MAP_FAILED);
    }
    return start;
}

static void say_counts(const MPI_Status *status, MPI_Datatype type) {
    MPI_Count wide, elements;
    int narrow;
    MPI_Get_count(status, type, &narrow);
    MPI_Get_count_c(status, type, &wide);
    MPI_Get_elements_c(status, type, &elements);
    SAY("%d %ld %ld", narrow, wide, elements);
}

int main(int argc, char **argv) {
    MPI_Datatype huge;
    MPI_Status status;
    MPI_Count wide, lower;
    int narrow;
    begin(argv[argc - 1], "single");
    char *buffer = map_windows(), *end = buffer + BYTES - WINDOW;
    if (rank == 0) {
        fill(buffer, WINDOW, 1);
        fill(end, WINDOW, 2);
        MPI_Send_c(buffer, BYTES, MPI_BYTE, peer, 0, WORLD);
    } else {
        MPI_Probe(peer, 0, WORLD, &status);
        say_counts(&status, MPI_BYTE);
        MPI_Recv_c(buffer, BYTES, MPI_BYTE, peer, 0, WORLD, &status);
        say_counts(&status, MPI_BYTE);
        say_counts(&status, MPI_DOUBLE);
    }
    SAY("%x %x", digest(buffer, WINDOW), digest(end, WINDOW));

    /* A regular datatype takes no room, however many blocks it has. */
    MPI_Type_vector_c(3000000000, 1, 2, MPI_INT, &huge);
    MPI_Type_commit(&huge);
    MPI_Type_size(huge, &narrow);
    MPI_Type_size_c(huge, &wide);
    SAY("%d %ld", narrow, wide);
    MPI_Type_get_extent_c(huge, &lower, &wide);
    SAY("%ld %ld", lower, wide);
    MPI_Status_set_elements_c(&status, MPI_INT, 6000000000);
    say_counts(&status, huge);
    MPI_Type_free(&huge);
    return MPI_Finalize();
}
