/* What the test programs share. CHECK holds on any implementation, and what SAY writes is compared
 * between them. All ranks draw the same random numbers. */
#define _GNU_SOURCE
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))
#define CHECK(condition) check(condition, #condition, __FILE__, __LINE__)
#define SAY(format, ...) fprintf(said, "line %d: " format "\n", __LINE__, __VA_ARGS__)
#define SAY_STATUS(status) say_status(status, __LINE__)
#define FAILS(call, class) CHECK(class_of(call) == (class))
/* Calls a function or its large-count twin, at random. */
#define EITHER(function, ...) (draw(2) ? function(__VA_ARGS__) : function##_c(__VA_ARGS__))

int rank, size, peer;
FILE *said;
uint64_t random_state;

void check(int holds, const char *condition, const char *file, int line) {
    if (holds) return;
    fprintf(stderr, "rank %d, %s:%d: %s\n", rank, file, line, condition);
    exit(1);
}

int draw(int limit) {
    random_state = random_state * 6364136223846793005u + 1442695040888963407u;
    return (random_state >> 33) % limit;
}

/* Bytes that depend only on `salt`, so that drawing stays in step. */
void fill(void *buffer, size_t bytes, unsigned salt) {
    for (size_t i = 0; i < bytes; i++) ((unsigned char *)buffer)[i] = (i + salt) * 2654435761u >> 13;
}

unsigned digest(const void *buffer, size_t bytes) {
    unsigned hash = 0;
    for (size_t i = 0; i < bytes; i++) hash = hash * 31 + ((const unsigned char *)buffer)[i];
    return hash;
}

int class_of(int code) {
    int class;
    MPI_Error_class(code, &class);
    return class;
}

void say_status(const MPI_Status *status, int line) {
    int bytes, cancelled;
    MPI_Get_count(status, MPI_BYTE, &bytes);
    MPI_Test_cancelled(status, &cancelled);
    fprintf(said, "line %d: source %d, tag %d, %d bytes, cancelled %d\n", line, status->MPI_SOURCE,
            status->MPI_TAG, bytes, cancelled);
}

void return_errors(void) {
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
}

void after_init(const char *seed) {
    char name[32];
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    peer = rank ^ 1;
    random_state = atoi(seed);
    snprintf(name, sizeof name, "said.%d", rank);
    CHECK((said = fopen(name, "w")) != NULL);
}

/* `level` is "single" or "multiple". */
void begin(const char *seed, const char *level) {
    int wanted = strcmp(level, "multiple") ? MPI_THREAD_SINGLE : MPI_THREAD_MULTIPLE, provided;
    MPI_Init_thread(NULL, NULL, wanted, &provided);
    CHECK(provided >= wanted);
    after_init(seed);
}
