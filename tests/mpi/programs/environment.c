/* Start and end, attributes, statuses, profiling, and errors with their handlers. */
#include "common.h"

#define SAY_CLASS(call) SAY("%s: class %d", #call, class_of(call))

static int barriers, handled_code;
static MPI_Comm handled_communicator;

int MPI_Barrier(MPI_Comm communicator) {
    barriers++;
    return PMPI_Barrier(communicator);
}

static void say_phase(void) {
    int initialized, finalized;
    MPI_Initialized(&initialized);
    MPI_Finalized(&finalized);
    SAY("%d %d", initialized, finalized);
}

static void facts(void) {
    static char text[MPI_MAX_LIBRARY_VERSION_STRING];
    int major, minor, length, flag, *bound, value;
    MPI_Get_version(&major, &minor);
    SAY("%d.%d", major, minor);
    MPI_Abi_get_version(&major, &minor);
    SAY("%d.%d", major, minor);
    MPI_Get_library_version(text, &length);
    CHECK(length > 0 && strlen(text) > 0);
    MPI_Get_processor_name(text, &length);
    SAY("%s %d", text, length);
    for (int class = MPI_SUCCESS; class <= MPI_ERR_ERRHANDLER; class++) {
        MPI_Error_string(class, text, &length);
        CHECK(length > 0 && length == (int)strlen(text) && class_of(class) == class);
    }
    double before = MPI_Wtime();
    usleep(2000);
    CHECK(MPI_Wtime() - before >= 0.001 && MPI_Wtick() > 0);
    MPI_Comm_get_attr(WORLD, MPI_TAG_UB, &bound, &flag);
    CHECK(flag && *bound >= 32767);
    MPI_Status status;
    MPI_Sendrecv(&rank, 1, MPI_INT, peer, *bound, &value, 1, MPI_INT, peer, MPI_ANY_TAG, WORLD, &status);
    CHECK(status.MPI_TAG == *bound && value == peer);
}

/* The library writes a status's fields where the header has them, and nothing around it. */
static void statuses(void) {
    struct { int before; MPI_Status status; int after; } framed = {.before = 7, .after = 7};
    MPI_Status *status = &framed.status;
    int source, tag, error;
    MPI_Status_set_source(status, 1), MPI_Status_set_tag(status, 2), MPI_Status_set_error(status, 3);
    MPI_Status_get_source(status, &source), MPI_Status_get_tag(status, &tag), MPI_Status_get_error(status, &error);
    SAY("%d %d %d %d", source, tag, error, status->MPI_ERROR);
    MPI_Status_set_cancelled(status, 1);
    MPI_Status_set_elements(status, MPI_INT, 5);
    SAY_STATUS(status);
    MPI_Status_set_elements_x(status, MPI_SHORT, 6);
    SAY_STATUS(status);
    MPI_Sendrecv(NULL, 0, MPI_INT, peer, 4, NULL, 0, MPI_INT, peer, 4, WORLD, status);
    SAY_STATUS(status);
    CHECK(status->MPI_ERROR == 3 && framed.before == 7 && framed.after == 7);
}

static void arguments(void) {
    int value = 0;
    MPI_Datatype uncommitted;
    MPI_Type_contiguous(1, MPI_INT, &uncommitted);
    SAY_CLASS(MPI_Send(&value, 1, MPI_INT, size, 0, WORLD));
    SAY_CLASS(MPI_Send(&value, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD));
    SAY_CLASS(MPI_Send(&value, 1, MPI_INT, peer, MPI_ANY_TAG, WORLD));
    SAY_CLASS(MPI_Send(&value, -1, MPI_INT, peer, 0, WORLD));
    SAY_CLASS(MPI_Send(NULL, 1, MPI_INT, peer, 0, WORLD));
    SAY_CLASS(MPI_Send(&value, 1, MPI_DATATYPE_NULL, peer, 0, WORLD));
    SAY_CLASS(MPI_Send(&value, 1, uncommitted, peer, 0, WORLD));
    SAY_CLASS(MPI_Send(&value, 1, MPI_INT, peer, 0, MPI_COMM_NULL));
    SAY_CLASS(MPI_Bsend(&value, 1, MPI_INT, peer, 0, WORLD));
    SAY_CLASS(MPI_Recv(&value, 1, MPI_INT, peer, -9, WORLD, MPI_STATUS_IGNORE));
    SAY_CLASS(MPI_Irecv(&value, 1, MPI_INT, peer, 0, WORLD, NULL));
    SAY_CLASS(MPI_Bcast(&value, 1, MPI_INT, size, WORLD));
    SAY_CLASS(MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_FLOAT, MPI_BAND, WORLD));
    SAY_CLASS(MPI_Type_contiguous(-1, MPI_INT, &uncommitted));
    SAY_CLASS(MPI_Type_free(&(MPI_Datatype){MPI_INT}));
    SAY_CLASS(MPI_Comm_free(&(MPI_Comm){WORLD}));
}

static void truncation(void) {
    int out[3] = {1, 2, 3}, in[3] = {0}, whole;
    MPI_Request requests[2];
    MPI_Status ended[2];
    for (int tag = 0; tag < 3; tag++) MPI_Send(out, tag == 1 ? 1 : 3, MPI_INT, peer, tag, WORLD);
    SAY_CLASS(MPI_Recv(in, 2, MPI_INT, peer, 0, WORLD, ended));
    MPI_Irecv(&whole, 1, MPI_INT, peer, 1, WORLD, &requests[0]);
    MPI_Irecv(in, 2, MPI_INT, peer, 2, WORLD, &requests[1]);
    ended[0].MPI_ERROR = MPI_ERR_OTHER;
    SAY_CLASS(MPI_Waitall(2, requests, ended));
    SAY("%d %d %d %d", class_of(ended[0].MPI_ERROR), class_of(ended[1].MPI_ERROR), whole, in[2]);
}

static void note(MPI_Comm *communicator, int *code, ...) {
    handled_communicator = *communicator;
    handled_code = class_of(*code);
    MPI_Comm_size(*communicator, &size);
}

static void handlers(void) {
    MPI_Errhandler handler, inherited;
    MPI_Comm parent, child;
    MPI_Comm_dup(WORLD, &parent);
    MPI_Comm_get_errhandler(parent, &inherited);
    CHECK(inherited == MPI_ERRORS_RETURN);
    MPI_Comm_create_errhandler(note, &handler);
    MPI_Comm_set_errhandler(parent, handler);
    MPI_Errhandler_free(&handler);
    CHECK(handler == MPI_ERRHANDLER_NULL);
    MPI_Comm_dup(parent, &child);
    /* MPICH returns success after a handler of the program's, so the result is not compared. */
    MPI_Send(NULL, 0, MPI_INT, size, 0, child);
    SAY("%d %d", handled_code, handled_communicator == child);
    SAY_CLASS(MPI_Comm_call_errhandler(parent, MPI_ERR_OTHER));
    SAY("%d %d", handled_code, handled_communicator == parent);
}

int main(int argc, char **argv) {
    int initialized;
    MPI_Initialized(&initialized);
    CHECK(!initialized);
    begin(argv[argc - 1], "single");
    say_phase();
    facts();
    statuses();
    return_errors();
    arguments();
    truncation();
    handlers();
    MPI_Barrier(WORLD);
    MPI_Finalize();
    say_phase();
    CHECK(barriers == 1);
    return 0;
}
