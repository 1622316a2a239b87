/* Collectives and messages on the world, and on random parts of it. */
#include "common.h"

#include <complex.h>
#include <stdbool.h>

enum { COUNT = 5, RANKS_MAX = 8, LARGE = 50000 };

static const MPI_Op OPERATIONS[] = {MPI_SUM, MPI_PROD, MPI_MIN,  MPI_MAX,  MPI_LAND,   MPI_LOR,
                                    MPI_LXOR, MPI_BAND, MPI_BOR, MPI_BXOR, MPI_MINLOC, MPI_MAXLOC};

/* Small whole values, so that the order of the operands does not matter. */
#define REDUCE(Element, datatype, first, last, value)                                    \
    for (int operation = first; operation <= last; operation++) {                        \
        Element in[COUNT], out[COUNT];                                                   \
        memset(in, 0, sizeof in), memset(out, 0, sizeof out);                            \
        for (int i = 0; i < COUNT; i++) {                                                \
            int small = (draw(5) + rank) % 5 - 2;                                        \
            value;                                                                       \
        }                                                                                \
        reduce(in, out, sizeof in, datatype, OPERATIONS[operation], within);             \
    }
#define INTEGER(Element, datatype) REDUCE(Element, datatype, 0, 9, in[i] = small)
#define NATURAL(Element, datatype) REDUCE(Element, datatype, 0, 9, in[i] = small + 2)
#define PAIR(Value, datatype) \
    REDUCE(struct { Value at; int index; }, datatype, 10, 11, (in[i].at = small / 2, in[i].index = 9 - rank))

static void reduce(void *in, void *out, size_t bytes, MPI_Datatype type, MPI_Op operation, MPI_Comm within) {
    int me, members;
    MPI_Comm_rank(within, &me);
    MPI_Comm_size(within, &members);
    int root = draw(RANKS_MAX) % members, to_all = draw(2), in_place = draw(2) && (to_all || me == root);
    if (in_place) memcpy(out, in, bytes), in = MPI_IN_PLACE;
    if (to_all) EITHER(MPI_Allreduce, in, out, COUNT, type, operation, within);
    else EITHER(MPI_Reduce, in, me == root ? out : NULL, COUNT, type, operation, root, within);
    SAY("type %p, operation %p: %x", (void *)type, (void *)operation, digest(out, bytes));
}

static void reductions(MPI_Comm within) {
    INTEGER(signed char, MPI_SIGNED_CHAR) INTEGER(short, MPI_SHORT) INTEGER(int, MPI_INT)
    INTEGER(long, MPI_LONG) INTEGER(long long, MPI_LONG_LONG) INTEGER(int8_t, MPI_INT8_T)
    INTEGER(int16_t, MPI_INT16_T) INTEGER(int32_t, MPI_INT32_T) INTEGER(int64_t, MPI_INT64_T)
    NATURAL(unsigned char, MPI_UNSIGNED_CHAR) NATURAL(unsigned short, MPI_UNSIGNED_SHORT)
    NATURAL(unsigned, MPI_UNSIGNED) NATURAL(unsigned long, MPI_UNSIGNED_LONG) NATURAL(uint8_t, MPI_UINT8_T)
    NATURAL(uint16_t, MPI_UINT16_T) NATURAL(uint32_t, MPI_UINT32_T) NATURAL(uint64_t, MPI_UINT64_T)
    REDUCE(MPI_Aint, MPI_AINT, 0, 3, in[i] = small)
    REDUCE(float, MPI_FLOAT, 0, 3, in[i] = small + 0.5)
    REDUCE(double, MPI_DOUBLE, 0, 3, in[i] = small + 0.5)
    REDUCE(float complex, MPI_C_FLOAT_COMPLEX, 0, 1, in[i] = small + 3 + 7 * I)
    REDUCE(double complex, MPI_C_DOUBLE_COMPLEX, 0, 1, in[i] = small + 3 + 7 * I)
    REDUCE(bool, MPI_C_BOOL, 4, 6, in[i] = small > 0)
    REDUCE(char, MPI_BYTE, 7, 9, in[i] = small)
    PAIR(int, MPI_2INT) PAIR(float, MPI_FLOAT_INT) PAIR(double, MPI_DOUBLE_INT)
    PAIR(long, MPI_LONG_INT) PAIR(short, MPI_SHORT_INT)
}

/* Counts on both sides of where the algorithm changes, and that no number of ranks divides. */
static void long_reductions(MPI_Comm within) {
    enum { MOST = 170003 };
    static const int COUNTS[] = {0, 1023, 5121, 65537, MOST};
    static int in[MOST], out[MOST];
    int me, members;
    MPI_Comm_rank(within, &me);
    MPI_Comm_size(within, &members);
    for (int at = 0; at < 5 * 4; at++) {
        int count = COUNTS[at / 4], to_all = at & 1, root = at % members;
        int in_place = at & 2 && (to_all || me == root);
        for (int i = 0; i < MOST; i++) in[i] = i * (rank + 3) % 1009, out[i] = in_place ? in[i] : -1;
        const void *from = in_place ? MPI_IN_PLACE : in;
        if (to_all) MPI_Allreduce(from, out, count, MPI_INT, MPI_SUM, within);
        else MPI_Reduce(from, out, count, MPI_INT, MPI_SUM, root, within);
        SAY("%d: %x", count, digest(out, sizeof out));
    }
}

static void movements(MPI_Comm within, MPI_Datatype spaced, int count) {
    static int in[LARGE], out[2 * RANKS_MAX * LARGE];
    int me, members, in_place = draw(2);
    MPI_Comm_rank(within, &me);
    MPI_Comm_size(within, &members);
    int root = draw(RANKS_MAX) % members;
    size_t bytes = 2 * members * count * sizeof(int);
    fill(in, sizeof in, rank);
    fill(out, bytes, rank + 10);
    EITHER(MPI_Bcast, out, count, spaced, root, within);
    SAY("%x", digest(out, bytes));
    EITHER(MPI_Gather, in_place && me == root ? MPI_IN_PLACE : in, count, MPI_INT, out, count, spaced, root, within);
    SAY("%x", digest(out, bytes));
    EITHER(MPI_Allgather, in_place ? MPI_IN_PLACE : in, count, MPI_INT, out, count, spaced, within);
    SAY("%x", digest(out, bytes));
}

/* A receive for anything sees neither collectives nor the messages of a duplicate. */
static void isolation(MPI_Comm within) {
    MPI_Comm copy;
    MPI_Request request;
    MPI_Status status;
    int me, members, first, second;
    MPI_Comm_rank(within, &me);
    MPI_Comm_size(within, &members);
    MPI_Irecv(&first, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, within, &request);
    MPI_Comm_dup(within, &copy);
    MPI_Sendrecv(&me, 1, MPI_INT, (me + 1) % members, 1, &second, 1, MPI_INT, MPI_ANY_SOURCE, 1, copy, &status);
    SAY_STATUS(&status);
    MPI_Barrier(within);
    MPI_Send(&rank, 1, MPI_INT, (me + 1) % members, 2, within);
    MPI_Wait(&request, &status);
    SAY_STATUS(&status);
    SAY("%d of %d: %d %d", me, members, first, second);
    MPI_Comm_free(&copy);
    CHECK(copy == MPI_COMM_NULL);
}

int main(int argc, char **argv) {
    MPI_Datatype spaced;
    begin(argv[argc - 1], "single");
    MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &spaced);
    MPI_Type_commit(&spaced);
    reductions(WORLD);
    long_reductions(WORLD);
    movements(WORLD, spaced, LARGE);
    isolation(MPI_COMM_SELF);
    for (int round = 0; round < 8; round++) {
        MPI_Comm part;
        int color = 0, key = 0;
        for (int other = 0; other < size; other++) {
            int drawn = draw(6), order = draw(3) - 1;
            if (other == rank) color = drawn ? drawn / 4 : MPI_UNDEFINED, key = order;
        }
        MPI_Comm_split(WORLD, color, key, &part);
        CHECK((part == MPI_COMM_NULL) == (color == MPI_UNDEFINED));
        movements(part == MPI_COMM_NULL ? MPI_COMM_SELF : part, spaced, draw(4));
        if (part != MPI_COMM_NULL) isolation(part), MPI_Comm_free(&part);
    }
    MPI_Type_free(&spaced);
    return MPI_Finalize();
}
