/* Times a bare cache line between the cores of ranks 0 and 1. On a virtual machine that changes from
 * second to second, and every figure with it. */
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

/* `pass` takes some bytes from rank 0 to rank 1. */
static uint64_t *map_lines(int rank, void (*pass)(char *bytes, int count)) {
    char name[32] = "";
    snprintf(name, sizeof name, "/lines.%d", (int)getpid());
    int file = rank == 0 ? shm_open(name, O_CREAT | O_EXCL | O_RDWR, 0600) : -1;
    if (rank == 0 && ftruncate(file, 4096) != 0) perror("shared memory"), exit(1);
    pass(name, sizeof name);
    if (rank == 1) file = shm_open(name, O_RDWR, 0), shm_unlink(name);
    void *lines = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (lines == MAP_FAILED) perror("shared memory"), exit(1);
    return (uint64_t *)lines;
}

/* In ns. Both ranks call it. */
static double line_latency(int rank, uint64_t *lines) {
    const int WARM_UP = 100, COUNT = 1000;
    static uint64_t sequence;
    uint64_t *mine = lines + 32 * rank, *theirs = lines + 32 * (1 - rank);
    double start = 0;
    for (int i = -WARM_UP; i < COUNT; i++) {
        if (i == 0) start = seconds();
        sequence++;
        if (rank == 0) __atomic_store_n(mine, sequence, __ATOMIC_RELEASE);
        while (__atomic_load_n(theirs, __ATOMIC_ACQUIRE) < sequence) {}
        if (rank == 1) __atomic_store_n(mine, sequence, __ATOMIC_RELEASE);
    }
    return (seconds() - start) / COUNT / 2 * 1e9;
}
