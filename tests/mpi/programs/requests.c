/* The wait and test families, persistent requests, cancelling, freeing and MPI_PROC_NULL. */
#include "common.h"

enum { COUNT = 6 };
enum { WAITALL, WAITANY, WAITSOME, TEST, TESTALL, TESTANY, TESTSOME, PEEK, PEEKALL, PEEKANY, PEEKSOME, WAYS };

/* One call of a family. It stores the statuses by request, and gives how many have ended. */
static int some_end(int way, MPI_Request *requests, MPI_Status *by_request) {
    MPI_Status statuses[COUNT];
    int indices[COUNT], found = 0, flag = 1;
    for (int i = 0; i < COUNT; i++) indices[i] = i;
    if (way == TEST || way == PEEK)
        while (requests[indices[0]] == MPI_REQUEST_NULL) indices[0]++;
    if (way == WAITALL) MPI_Waitall(COUNT, requests, statuses), found = COUNT;
    if (way == WAITANY) MPI_Waitany(COUNT, requests, indices, statuses), found = 1;
    if (way == WAITSOME) MPI_Waitsome(COUNT, requests, &found, indices, statuses);
    if (way == TEST) MPI_Test(&requests[indices[0]], &found, statuses);
    if (way == TESTALL) MPI_Testall(COUNT, requests, &flag, statuses), found = COUNT * flag;
    if (way == TESTANY) MPI_Testany(COUNT, requests, indices, &found, statuses);
    if (way == TESTSOME) MPI_Testsome(COUNT, requests, &found, indices, statuses);
    if (way == PEEK) MPI_Request_get_status(requests[indices[0]], &found, statuses);
    if (way == PEEKALL) MPI_Request_get_status_all(COUNT, requests, &flag, statuses), found = COUNT * flag;
    if (way == PEEKANY) MPI_Request_get_status_any(COUNT, requests, indices, &found, statuses);
    if (way == PEEKSOME) MPI_Request_get_status_some(COUNT, requests, &found, indices, statuses);
    for (int i = 0; i < found; i++) {
        MPI_Request *request = &requests[indices[i]];
        CHECK((*request != MPI_REQUEST_NULL) == (way >= PEEK));
        if (way >= PEEK) MPI_Wait(request, &by_request[indices[i]]);
        else by_request[indices[i]] = statuses[i];
        CHECK(by_request[indices[i]].MPI_TAG == statuses[i].MPI_TAG);
    }
    return found;
}

static void family(int way) {
    static int out[COUNT], in[COUNT][COUNT];
    MPI_Request requests[COUNT];
    MPI_Status statuses[COUNT];
    int first = draw(COUNT);
    fill(out, sizeof out, way);
    for (int i = 0; i < COUNT; i++) MPI_Irecv(in[i], COUNT, MPI_INT, peer, i, WORLD, &requests[i]);
    if (way >= TEST) CHECK(some_end(way, requests, statuses) == 0);
    MPI_Barrier(WORLD);
    for (int i = 0; i < COUNT; i++) MPI_Send(out, i, MPI_INT, peer, (first + i) % COUNT, WORLD);
    for (int ended = 0; ended < COUNT;) ended += some_end(way, requests, statuses);
    for (int i = 0; i < COUNT; i++) SAY_STATUS(&statuses[i]);
    SAY("%x", digest(in, sizeof in));
    MPI_Barrier(WORLD);
}

static void inactive(void) {
    MPI_Request requests[2] = {MPI_REQUEST_NULL};
    MPI_Status statuses[2];
    int index, flag, found, indices[2];
    MPI_Recv_init(NULL, 0, MPI_INT, peer, 0, WORLD, &requests[1]);
    MPI_Waitall(2, requests, statuses);
    SAY_STATUS(&statuses[0]);
    SAY_STATUS(&statuses[1]);
    MPI_Waitany(2, requests, &index, statuses);
    SAY("%d", index);
    MPI_Testany(2, requests, &index, &flag, statuses);
    MPI_Waitsome(2, requests, &found, indices, statuses);
    SAY("%d %d %d", index, flag, found);
    MPI_Testsome(0, NULL, &found, NULL, MPI_STATUSES_IGNORE);
    MPI_Testall(2, requests, &flag, MPI_STATUSES_IGNORE);
    SAY("%d %d", found, flag);
    MPI_Request_free(&requests[1]);
}

static void restart(void) {
    int out, in;
    MPI_Request requests[2];
    MPI_Recv_init(&in, 1, MPI_INT, peer, 0, WORLD, &requests[0]);
    MPI_Send_init(&out, 1, MPI_INT, peer, 0, WORLD, &requests[1]);
    for (int round = 0; round < 5; round++) {
        out = 10 * round + rank;
        MPI_Startall(2, requests);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        SAY("%d", in);
    }
    for (int i = 0; i < 2; i++) MPI_Request_free(&requests[i]);
}

static void cancel(void) {
    MPI_Request request;
    MPI_Status status;
    int in = -1, cancelled;
    MPI_Irecv(&in, 1, MPI_INT, MPI_ANY_SOURCE, 3, WORLD, &request);
    MPI_Cancel(&request);
    MPI_Wait(&request, &status);
    MPI_Test_cancelled(&status, &cancelled);
    SAY("%d %d", cancelled, in);
    MPI_Barrier(WORLD);
    MPI_Irecv(&in, 1, MPI_INT, peer, 3, WORLD, &request);
    MPI_Ssend(&rank, 1, MPI_INT, peer, 3, WORLD);
    MPI_Barrier(WORLD);
    MPI_Cancel(&request);
    MPI_Wait(&request, &status);
    SAY_STATUS(&status);
}

static void synchronous(void) {
    MPI_Request request;
    int flag, in;
    MPI_Issend(&rank, 1, MPI_INT, peer, 4, WORLD, &request);
    MPI_Probe(peer, 4, WORLD, MPI_STATUS_IGNORE);
    MPI_Barrier(WORLD);
    MPI_Test(&request, &flag, MPI_STATUS_IGNORE);
    CHECK(!flag);
    MPI_Barrier(WORLD);
    MPI_Recv(&in, 1, MPI_INT, peer, 4, WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

/* The send goes on with its request, its datatype and its communicator freed. */
static void free_early(void) {
    static int out[200000], in[100000];
    MPI_Datatype every_other;
    MPI_Comm copy;
    MPI_Request send, receive;
    MPI_Status status;
    fill(out, sizeof out, rank);
    MPI_Comm_dup(WORLD, &copy);
    MPI_Type_vector(LENGTH(in), 1, 2, MPI_INT, &every_other);
    MPI_Type_commit(&every_other);
    MPI_Isend(out, 1, every_other, peer, 5, copy, &send);
    MPI_Request_free(&send);
    MPI_Type_free(&every_other);
    MPI_Type_vector(LENGTH(in), 1, 1000, MPI_SHORT, &every_other);
    MPI_Type_commit(&every_other);
    MPI_Barrier(WORLD);
    MPI_Irecv(in, LENGTH(in), MPI_INT, peer, 5, copy, &receive);
    MPI_Comm_free(&copy);
    MPI_Wait(&receive, &status);
    SAY_STATUS(&status);
    SAY("%x", digest(in, sizeof in));
    MPI_Type_free(&every_other);
}

static void nobody(void) {
    MPI_Request request;
    MPI_Message message;
    MPI_Status status;
    int value = 7, flag;
    MPI_Ssend(&value, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD);
    MPI_Isend(&value, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Recv(&value, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &status);
    SAY_STATUS(&status);
    MPI_Irecv(&value, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &request);
    MPI_Wait(&request, &status);
    SAY_STATUS(&status);
    MPI_Iprobe(MPI_PROC_NULL, 0, WORLD, &flag, &status);
    SAY_STATUS(&status);
    MPI_Probe(MPI_PROC_NULL, 0, WORLD, &status);
    SAY_STATUS(&status);
    MPI_Mprobe(MPI_PROC_NULL, 0, WORLD, &message, &status);
    CHECK(flag && message == MPI_MESSAGE_NO_PROC);
    MPI_Mrecv(&value, 1, MPI_INT, &message, &status);
    SAY_STATUS(&status);
    int next = rank == 0 ? 1 : MPI_PROC_NULL, previous = rank == 1 ? 0 : MPI_PROC_NULL;
    MPI_Sendrecv(&rank, 1, MPI_INT, next, 0, &value, 1, MPI_INT, previous, 0, WORLD, &status);
    SAY_STATUS(&status);
    SAY("%d", value);
}

int main(int argc, char **argv) {
    begin(argv[argc - 1], "single");
    for (int way = 0; way < WAYS; way++) family(way);
    inactive();
    restart();
    cancel();
    synchronous();
    free_early();
    nobody();
    return MPI_Finalize();
}
