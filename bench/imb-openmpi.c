/* Lets Intel's binaries of IMB, which have MPICH's ABI, run on Open MPI. `imb` builds this as libmpi.so.12.
 *
 * It has the calls and constants that IMB uses, and no others. A call costs one jump more, and a load for each handle.
 * Only a receive fills its status, with the length alone: IMB reads nothing else. */
#include <mpi.h>
#include <stdatomic.h>
#include <stdlib.h>

enum { REQUESTS = 1024, MADE = 0x7c000000, THEIR_REQUEST_NULL = 0x2c000000, THEIR_LOCK_EXCLUSIVE = 234, THEIR_NOCHECK = 1024 };
#define THEIR_STATUS_IGNORE ((int *)1)

/* A handle has its kind in the top bits and its number in the low byte. Those that the program makes are of kind MADE. */
#define SLOT(handle) (((handle) >> 26 & 31) << 8 | ((handle) & 255))
#define H(handle) objects[SLOT(handle)]
static void *objects[32 << 8] = {
    [SLOT(0x04000000)] = MPI_COMM_NULL, [SLOT(0x44000000)] = MPI_COMM_WORLD, [SLOT(0x44000001)] = MPI_COMM_SELF,
    [SLOT(0x0c000000)] = MPI_DATATYPE_NULL, [SLOT(0x4c000101)] = MPI_CHAR, [SLOT(0x4c00010d)] = MPI_BYTE,
    [SLOT(0x4c000405)] = MPI_INT, [SLOT(0x4c00040a)] = MPI_FLOAT, [SLOT(0x4c00080b)] = MPI_DOUBLE,
    [SLOT(0x58000001)] = MPI_MAX, [SLOT(0x58000002)] = MPI_MIN, [SLOT(0x58000003)] = MPI_SUM,
    [SLOT(0x1c000000)] = MPI_INFO_NULL, [SLOT(0x20000000)] = MPI_WIN_NULL,
};
static void *make(int *handle) {
    static atomic_flag busy;
    while (atomic_flag_test_and_set(&busy)) {}
    for (*handle = MADE; H(*handle); ++*handle) if (*handle == MADE + 255) abort();
    H(*handle) = handle; /* taken, until Open MPI writes the object there */
    atomic_flag_clear(&busy);
    return &H(*handle);
}
static int forget(int result, int *handle, int null) { return H(*handle) = NULL, *handle = null, result; }
#define FREE(name, null) DEFINE(name, (int *h)) { return forget(PMPI_##name((void *)&H(*h)), h, null); }

static __thread MPI_Request requests[REQUESTS];
static __thread unsigned started;
static MPI_Request *start(int *handle) {
    if (requests[*handle = started++ % REQUESTS]) abort();
    return &requests[*handle];
}
static MPI_Request take(int *handle) {
    if (*handle == THEIR_REQUEST_NULL) return MPI_REQUEST_NULL;
    MPI_Request request = requests[*handle];
    return requests[*handle] = NULL, *handle = THEIR_REQUEST_NULL, request;
}

static int rank(int theirs) { return theirs >= 0 ? theirs : theirs == -1 ? MPI_PROC_NULL : MPI_ANY_SOURCE; }
static void *input(void *buffer) { return buffer == (void *)-1 ? MPI_IN_PLACE : buffer; }
static int mode(int theirs) { return theirs & THEIR_NOCHECK ? MPI_MODE_NOCHECK : 0; }

#define DEFINE(name, parameters) int name parameters __asm__("MPI_" #name); int name parameters
#define PASS(name, parameters, ...) DEFINE(name, parameters) { return PMPI_##name(__VA_ARGS__); }

/* Calls with no handle, such as MPI_Init and MPI_Wtime, reach Open MPI directly. */
PASS(Abort, (int c, int code), H(c), code)
PASS(Alloc_mem, (MPI_Aint size, int info, void *base), size, H(info), base)
PASS(Comm_compare, (int c, int other, int *result), H(c), H(other), result)
PASS(Comm_dup, (int c, int *made), H(c), make(made))
PASS(Comm_group, (int c, int *made), H(c), make(made))
PASS(Comm_rank, (int c, int *result), H(c), result)
PASS(Comm_set_info, (int c, int info), H(c), H(info))
PASS(Comm_size, (int c, int *result), H(c), result)
PASS(Group_translate_ranks, (int group, int n, int *ranks, int other, int *result), H(group), n, ranks, H(other), result)
PASS(Info_create, (int *made), make(made))
PASS(Info_set, (int info, char *key, char *value), H(info), key, value)
PASS(Type_get_extent, (int t, MPI_Aint *lower, MPI_Aint *extent), H(t), lower, extent)
PASS(Type_size, (int t, int *result), H(t), result)
FREE(Comm_free, 0x04000000)
FREE(Info_free, 0x1c000000)
FREE(Win_free, 0x20000000)
DEFINE(Comm_split, (int c, int colour, int key, int *made)) {
    int result = PMPI_Comm_split(H(c), colour, key, make(made));
    return H(*made) == MPI_COMM_NULL ? forget(result, made, 0x04000000) : result;
}

#define DATA(x) void *x, int x##_count, int x##_type
#define OF(x) input(x), x##_count, H(x##_type)
PASS(Send, (DATA(s), int to, int tag, int c), OF(s), rank(to), tag, H(c))
PASS(Isend, (DATA(s), int to, int tag, int c, int *q), OF(s), rank(to), tag, H(c), start(q))
PASS(Irecv, (DATA(r), int from, int tag, int c, int *q), OF(r), rank(from), tag, H(c), start(q))
PASS(Sendrecv, (DATA(s), int to, int s_tag, DATA(r), int from, int r_tag, int c),
     OF(s), rank(to), s_tag, OF(r), rank(from), r_tag, H(c), MPI_STATUS_IGNORE)
PASS(Sendrecv_replace, (DATA(s), int to, int s_tag, int from, int r_tag, int c),
     OF(s), rank(to), s_tag, rank(from), r_tag, H(c), MPI_STATUS_IGNORE)
PASS(Wait, (int *q), &(MPI_Request){take(q)}, MPI_STATUS_IGNORE)
DEFINE(Waitall, (int n, int *q)) {
    MPI_Request all[REQUESTS];
    for (int i = 0; i < n; i++) all[i] = take(q + i);
    return PMPI_Waitall(n, all, MPI_STATUSES_IGNORE);
}
DEFINE(Recv, (DATA(r), int from, int tag, int c, int *length)) {
    if (length == THEIR_STATUS_IGNORE) return PMPI_Recv(OF(r), rank(from), tag, H(c), MPI_STATUS_IGNORE);
    MPI_Status status;
    int result = PMPI_Recv(OF(r), rank(from), tag, H(c), &status);
    return *length = status._ucount, result;
}
PASS(Get_count, (int *length, int t, int *result), &(MPI_Status){._ucount = *length}, H(t), result)

#define LIST(...) __VA_ARGS__
#define COLLECTIVE(name, nonblocking, parameters, ...) \
    PASS(name, parameters, __VA_ARGS__) PASS(nonblocking, (LIST parameters, int *q), __VA_ARGS__, start(q))
#define PARTS(x) void *x, int *x##_counts, int *x##_offsets, int x##_type
#define PARTS_OF(x) input(x), x##_counts, x##_offsets, H(x##_type)
COLLECTIVE(Barrier, Ibarrier, (int c), H(c))
COLLECTIVE(Bcast, Ibcast, (DATA(s), int root, int c), OF(s), root, H(c))
COLLECTIVE(Gather, Igather, (DATA(s), DATA(r), int root, int c), OF(s), OF(r), root, H(c))
COLLECTIVE(Gatherv, Igatherv, (DATA(s), PARTS(r), int root, int c), OF(s), PARTS_OF(r), root, H(c))
COLLECTIVE(Scatter, Iscatter, (DATA(s), DATA(r), int root, int c), OF(s), OF(r), root, H(c))
COLLECTIVE(Scatterv, Iscatterv, (PARTS(s), DATA(r), int root, int c), PARTS_OF(s), OF(r), root, H(c))
COLLECTIVE(Allgather, Iallgather, (DATA(s), DATA(r), int c), OF(s), OF(r), H(c))
COLLECTIVE(Allgatherv, Iallgatherv, (DATA(s), PARTS(r), int c), OF(s), PARTS_OF(r), H(c))
COLLECTIVE(Alltoall, Ialltoall, (DATA(s), DATA(r), int c), OF(s), OF(r), H(c))
COLLECTIVE(Alltoallv, Ialltoallv, (PARTS(s), PARTS(r), int c), PARTS_OF(s), PARTS_OF(r), H(c))
COLLECTIVE(Reduce, Ireduce, (void *s, DATA(r), int op, int root, int c), input(s), OF(r), H(op), root, H(c))
COLLECTIVE(Allreduce, Iallreduce, (void *s, DATA(r), int op, int c), input(s), OF(r), H(op), H(c))
COLLECTIVE(Reduce_scatter, Ireduce_scatter, (void *s, void *r, int *counts, int t, int op, int c), input(s), r, counts, H(t), H(op), H(c))
PASS(Reduce_scatter_block, (void *s, DATA(r), int op, int c), input(s), OF(r), H(op), H(c))
PASS(Reduce_local, (void *s, DATA(r), int op), s, OF(r), H(op))

#define TARGET int target, MPI_Aint at, int count, int t
#define AT_TARGET rank(target), at, count, H(t)
PASS(Win_create, (void *base, MPI_Aint size, int unit, int info, int c, int *made), base, size, unit, H(info), H(c), make(made))
PASS(Put, (DATA(s), TARGET, int w), OF(s), AT_TARGET, H(w))
PASS(Get, (DATA(r), TARGET, int w), OF(r), AT_TARGET, H(w))
PASS(Accumulate, (DATA(s), TARGET, int op, int w), OF(s), AT_TARGET, H(op), H(w))
PASS(Get_accumulate, (DATA(s), DATA(r), TARGET, int op, int w), OF(s), OF(r), AT_TARGET, H(op), H(w))
PASS(Fetch_and_op, (void *s, void *r, int t, int target, MPI_Aint at, int op, int w), s, r, H(t), rank(target), at, H(op), H(w))
PASS(Compare_and_swap, (void *s, void *expected, void *r, int t, int target, MPI_Aint at, int w),
     s, expected, r, H(t), rank(target), at, H(w))
PASS(Win_lock, (int kind, int target, int asserted, int w),
     kind == THEIR_LOCK_EXCLUSIVE ? MPI_LOCK_EXCLUSIVE : MPI_LOCK_SHARED, target, mode(asserted), H(w))
PASS(Win_lock_all, (int asserted, int w), mode(asserted), H(w))
PASS(Win_unlock, (int target, int w), target, H(w))
PASS(Win_unlock_all, (int w), H(w))
PASS(Win_flush, (int target, int w), target, H(w))
PASS(Win_flush_all, (int w), H(w))
PASS(Win_flush_local, (int target, int w), target, H(w))
PASS(Win_flush_local_all, (int w), H(w))
