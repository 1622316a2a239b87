/* Threads that block in every way at once, each with the same thread of the other rank. */
#include "common.h"

#include <pthread.h>

enum { THREADS = 4, ROUNDS = 24, BYTES_MAX = 150000, SHARED_TAG = 100 };

typedef struct {
    int number, sizes[ROUNDS];
    MPI_Comm own;
    unsigned seen;
    long shared_sum;
    char buffer[BYTES_MAX];
} Worker;

static void receive(Worker *worker, int way, int bytes) {
    MPI_Request requests[2];
    MPI_Message message;
    int index;
    if (way == 0) MPI_Probe(peer, worker->number, WORLD, MPI_STATUS_IGNORE);
    if (way <= 1) MPI_Recv(worker->buffer, bytes, MPI_BYTE, peer, worker->number, WORLD, MPI_STATUS_IGNORE);
    if (way == 2) {
        MPI_Mprobe(peer, worker->number, WORLD, &message, MPI_STATUS_IGNORE);
        MPI_Mrecv(worker->buffer, bytes, MPI_BYTE, &message, MPI_STATUS_IGNORE);
    }
    if (way == 3) {
        MPI_Irecv(NULL, 0, MPI_BYTE, peer, 0, worker->own, &requests[0]);
        MPI_Irecv(worker->buffer, bytes, MPI_BYTE, peer, worker->number, WORLD, &requests[1]);
        MPI_Waitany(2, requests, &index, MPI_STATUS_IGNORE);
        CHECK(index == 1);
        MPI_Cancel(&requests[0]);
        MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    }
    worker->seen = 31 * worker->seen + digest(worker->buffer, bytes);
}

static void *work(void *argument) {
    Worker *worker = argument;
    MPI_Comm copy;
    int is_main, value, sum;
    MPI_Is_thread_main(&is_main);
    CHECK(!is_main);
    for (int round = 0; round < ROUNDS; round++) {
        int bytes = worker->sizes[round];
        if (rank != round % 2) {
            receive(worker, round / 2 % 4, bytes);
            continue;
        }
        /* Long enough for the other side to go to sleep. */
        if (round < 8) usleep(3000);
        fill(worker->buffer, bytes, round + worker->number);
        MPI_Send(worker->buffer, bytes, MPI_BYTE, peer, worker->number, WORLD);
    }
    /* Communicators that are made at the same time must not share a context. */
    MPI_Comm_dup(worker->own, &copy);
    MPI_Allreduce(&worker->number, &sum, 1, MPI_INT, MPI_SUM, copy);
    CHECK(sum == 2 * worker->number);
    MPI_Comm_free(&copy);
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Message message;
        value = round * THREADS + worker->number;
        MPI_Send(&value, 1, MPI_INT, peer, SHARED_TAG, WORLD);
        MPI_Mprobe(MPI_ANY_SOURCE, SHARED_TAG, WORLD, &message, MPI_STATUS_IGNORE);
        MPI_Mrecv(&value, 1, MPI_INT, &message, MPI_STATUS_IGNORE);
        worker->shared_sum += value * value;
    }
    return NULL;
}

int main(int argc, char **argv) {
    static Worker workers[THREADS];
    pthread_t threads[THREADS];
    int level, is_main;
    long shared_sum = 0;
    begin(argv[argc - 1], "multiple");
    MPI_Query_thread(&level);
    MPI_Is_thread_main(&is_main);
    SAY("%d %d", level, is_main);
    for (int i = 0; i < THREADS; i++) {
        workers[i].number = i;
        for (int round = 0; round < ROUNDS; round++) workers[i].sizes[round] = draw(draw(2) ? 100 : BYTES_MAX);
        MPI_Comm_dup(WORLD, &workers[i].own);
    }
    for (int i = 0; i < THREADS; i++) CHECK(pthread_create(&threads[i], NULL, work, &workers[i]) == 0);
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
        shared_sum += workers[i].shared_sum;
        SAY("%x", workers[i].seen);
    }
    SAY("%ld", shared_sum);
    return MPI_Finalize();
}
