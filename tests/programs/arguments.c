/* Arguments that Open MPI or MPICH lets pass:  arguments [strict]. With `strict`, it runs under --check. */
#include "check.h"

#define INTS(...) ((int[]){__VA_ARGS__})

/* The call fails with the class under --check. Otherwise it succeeds, and the condition then holds. */
#define TOLERATED(call, class, condition) (strict ? CHECK_CLASS(call, class) : CHECK((call) == MPI_SUCCESS && (condition)))

static int strict, handled;

static int has_shape(MPI_Datatype type, int wanted_size, MPI_Aint wanted_extent) {
    MPI_Aint lower, extent;
    int bytes;
    return !MPI_Type_size(type, &bytes) && !MPI_Type_get_extent(type, &lower, &extent) && bytes == wanted_size && extent == wanted_extent;
}

static void datatypes(void) {
    MPI_Datatype type, kind, uncommitted;
    int data[2] = {0};
    TOLERATED(MPI_Type_create_indexed_block(0, -1, NULL, MPI_INT, &type), MPI_ERR_ARG, has_shape(type, 0, 0));
    TOLERATED(MPI_Type_create_hindexed_block(0, -1, NULL, MPI_INT, &type), MPI_ERR_ARG, has_shape(type, 0, 0));
    CHECK_CLASS(MPI_Type_create_indexed_block(1, -1, data, MPI_INT, &type), MPI_ERR_ARG);
    TOLERATED(MPI_Type_create_subarray(0, data, data, data, MPI_ORDER_C, MPI_INT, &type), MPI_ERR_ARG, has_shape(type, 0, 0));
    TOLERATED(MPI_Type_create_darray(2, 1, 0, data, data, data, data, MPI_ORDER_C, MPI_INT, &type), MPI_ERR_ARG, has_shape(type, 0, 0));
    TOLERATED(MPI_Type_create_subarray(2, INTS(4, 3), INTS(0, 2), INTS(9, 2), MPI_ORDER_C, MPI_INT, &type), MPI_ERR_ARG, has_shape(type, 0, 48));
    CHECK_CLASS(MPI_Type_create_subarray(1, INTS(4), INTS(3), INTS(2), MPI_ORDER_C, MPI_INT, &type), MPI_ERR_ARG);

    MPI_Type_create_f90_real(6, 30, &kind);
    type = kind;
    TOLERATED(MPI_Type_free(&type), MPI_ERR_TYPE, type == MPI_DATATYPE_NULL && has_shape(kind, 4, 4));

    MPI_Type_contiguous(2, MPI_INT, &uncommitted);
    TOLERATED(MPI_Bcast(data, 0, uncommitted, 0, WORLD), MPI_ERR_TYPE, 1);
    TOLERATED(MPI_Sendrecv_replace(data, 0, uncommitted, rank, 0, rank, 0, WORLD, MPI_STATUS_IGNORE), MPI_ERR_TYPE, 1);
    CHECK_CLASS(MPI_Bcast(data, 1, uncommitted, 0, WORLD), MPI_ERR_TYPE);
    TOLERATED(MPI_Status_set_elements(MPI_STATUS_IGNORE, MPI_INT, 1), MPI_ERR_ARG, 1);
}

static void freed_handles_last_while_in_use(void) {
    MPI_Datatype inner, copy, outer, duplicate, another;
    int number;
    MPI_Type_contiguous(2, MPI_INT, &inner);
    MPI_Type_create_struct(2, INTS(1, 1), (MPI_Aint[]){0, 8}, (MPI_Datatype[]){MPI_INT, inner}, &outer);
    MPI_Type_dup(outer, &duplicate);
    copy = inner, MPI_Type_free(&inner), MPI_Type_free(&outer);
    TOLERATED(MPI_Type_contiguous(3, copy, &another), MPI_ERR_TYPE, has_shape(another, 24, 24) && !MPI_Type_free(&another));
    inner = copy;
    TOLERATED(MPI_Type_free(&inner), MPI_ERR_TYPE, has_shape(copy, 8, 8));
    MPI_Type_free(&duplicate);
    CHECK_CLASS(MPI_Type_size(copy, &number), MPI_ERR_TYPE);

    MPI_Group group, again, stale, reversed;
    MPI_Comm comm, made;
    MPI_Comm_dup(WORLD, &comm), MPI_Comm_group(comm, &group), MPI_Comm_group(comm, &again);
    CHECK(group == again);
    MPI_Group_range_incl(group, 1, (int[][3]){{size - 1, 0, -1}}, &reversed), MPI_Comm_create(comm, reversed, &made);
    stale = group, MPI_Group_free(&group), MPI_Group_free(&again);
    TOLERATED(MPI_Group_size(stale, &number), MPI_ERR_GROUP, number == size);
    MPI_Comm_group(comm, &group), MPI_Comm_free(&comm);
    CHECK(!MPI_Group_rank(group, &number) && number == rank && !MPI_Group_free(&group));
    CHECK_CLASS(MPI_Group_size(stale, &number), MPI_ERR_GROUP);
    stale = reversed, MPI_Group_free(&reversed);
    TOLERATED(MPI_Group_rank(stale, &number), MPI_ERR_GROUP, number == size - 1 - rank);
    MPI_Comm_free(&made);
    CHECK_CLASS(MPI_Group_size(stale, &number), MPI_ERR_GROUP);
}

static void packing(void) {
    unsigned char packed[4];
    int value = 7, position = 0;
    MPI_Aint at = 0;
    TOLERATED(MPI_Unpack(packed, 0, &position, &value, 1, MPI_INT, WORLD), MPI_ERR_TRUNCATE, value == 7 && position == 0);
    CHECK_CLASS(MPI_Unpack(packed, 2, &position, &value, 1, MPI_INT, WORLD), MPI_ERR_TRUNCATE);
    position = 9;
    TOLERATED(MPI_Pack(&value, 0, MPI_INT, packed, 4, &position, WORLD), MPI_ERR_TRUNCATE, position == 9);
    TOLERATED(MPI_Pack_external("native", &value, 1, MPI_INT, packed, 4, &at), MPI_ERR_UNSUPPORTED_DATAREP, at == 4 && packed[3] == 7);
}

static void operations(void) {
    unsigned char byte = rank ? 200 : 3, bytes, *exposed;
    double real = rank == 1 ? 2.5 : 0, any;
    long double wide = -3, both = 0.5;
    int flag = 1, flags;
    TOLERATED(MPI_Allreduce(&byte, &bytes, 1, MPI_BYTE, MPI_MAX, WORLD), MPI_ERR_OP, bytes == 200);
    TOLERATED(MPI_Scan(&byte, &bytes, 1, MPI_BYTE, MPI_SUM, WORLD), MPI_ERR_OP, bytes == (3 + 200 * rank) % 256);
    TOLERATED(MPI_Allreduce(&byte, &bytes, 1, MPI_BYTE, MPI_LAND, WORLD), MPI_ERR_OP, bytes == 1);
    TOLERATED(MPI_Allreduce(&flag, &flags, 1, MPI_LOGICAL, MPI_SUM, WORLD), MPI_ERR_OP, flags == size);
    TOLERATED(MPI_Allreduce(&real, &any, 1, MPI_DOUBLE, MPI_LOR, WORLD), MPI_ERR_OP, any == 1);
    TOLERATED(MPI_Reduce_local(&wide, &both, 1, MPI_LONG_DOUBLE, MPI_LAND), MPI_ERR_OP, both == 1);
    flags = 21;
    TOLERATED(MPI_Reduce_local(&flags, &flags, 1, MPI_INT, MPI_SUM), MPI_ERR_BUFFER, flags == 42);
    CHECK(!MPI_Allreduce(&byte, &bytes, 1, MPI_BYTE, MPI_BOR, WORLD) && bytes == 203);
    CHECK_CLASS(MPI_Allreduce(&real, &any, 1, MPI_DOUBLE, MPI_BOR, WORLD), MPI_ERR_OP);

    MPI_Win win;
    MPI_Win_allocate(2, 1, MPI_INFO_NULL, WORLD, &exposed, &win), MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    exposed[0] = exposed[1] = 0, byte = 1;
    MPI_Win_fence(0, win);
    TOLERATED(MPI_Accumulate(&byte, 1, MPI_BYTE, 0, 0, 1, MPI_BYTE, MPI_SUM, win), MPI_ERR_OP, 1);
    TOLERATED(MPI_Fetch_and_op(&byte, &bytes, MPI_C_BOOL, 0, 1, MPI_MAX, win), MPI_ERR_OP, 1);
    MPI_Win_fence(0, win);
    CHECK(rank > 0 || (exposed[0] == (strict ? 0 : size) && exposed[1] == !strict));
    MPI_Win_free(&win);
}

static void note(MPI_Win *win, int *code, ...) { handled = *code; }

static void objects(void) {
    char text[MPI_MAX_ERROR_STRING];
    int keyval, flag, ranks[3], class, code, length;
    void *value;
    MPI_Group world;
    MPI_Comm_group(WORLD, &world);
    TOLERATED(MPI_Group_translate_ranks(world, 3, INTS(size, MPI_UNDEFINED, 1), world, ranks), MPI_ERR_RANK,
              ranks[0] == MPI_UNDEFINED && ranks[1] == MPI_UNDEFINED && ranks[2] == 1);

    MPI_Type_create_keyval(MPI_TYPE_NULL_COPY_FN, MPI_TYPE_NULL_DELETE_FN, &keyval, NULL);
    TOLERATED(MPI_Comm_get_attr(WORLD, keyval, &value, &flag), MPI_ERR_KEYVAL, !flag);
    CHECK_CLASS(MPI_Comm_set_attr(WORLD, keyval, NULL), MPI_ERR_KEYVAL);

    MPI_Info info = MPI_INFO_ENV;
    TOLERATED(MPI_Info_free(&info), MPI_ERR_INFO, info == MPI_INFO_NULL && !MPI_Info_get_nkeys(MPI_INFO_ENV, &length) && length > 0);
    MPI_Info_create(&info), MPI_Info_set(info, "mpi_minimum_memory_alignment", "48");
    TOLERATED(MPI_Alloc_mem(8, info, &value), MPI_ERR_INFO_VALUE, value && !MPI_Free_mem(value));
#if MPI_VERSION >= 4
    MPI_Session session;
    MPI_Info_set(info, "thread_level", "plenty");
    TOLERATED(MPI_Session_init(info, MPI_ERRORS_RETURN, &session), MPI_ERR_INFO_VALUE, !MPI_Session_finalize(&session));
#endif

    MPI_Comm comm = WORLD;
    MPI_Errhandler handler;
    TOLERATED(MPI_Comm_disconnect(&comm), MPI_ERR_COMM, comm == MPI_COMM_NULL && !MPI_Barrier(WORLD));
    MPI_Comm_dup(WORLD, &comm), MPI_Win_create_errhandler(note, &handler);
    TOLERATED(MPI_Comm_set_errhandler(comm, handler), MPI_ERR_ARG, !MPI_Comm_call_errhandler(comm, MPI_ERR_IO) && handled == MPI_ERR_IO);

    TOLERATED(MPI_Close_port("nowhere"), MPI_ERR_PORT, 1);
    TOLERATED(MPI_Unpublish_name("nothing", MPI_INFO_NULL, "nowhere"), MPI_ERR_SERVICE, 1);

    TOLERATED(MPI_Error_class(-5, &class), MPI_ERR_ARG, class == MPI_ERR_UNKNOWN);
    TOLERATED(MPI_Error_string(-5, text, &length), MPI_ERR_ARG, !strcmp(text, "unknown error code -5"));
    MPI_Add_error_class(&class), MPI_Add_error_code(class, &class);
    TOLERATED(MPI_Add_error_code(class, &code), MPI_ERR_ARG, class_of(code) == class);
}

/* The ranks form a line. Each has a neighbour on either side, which at the ends is MPI_PROC_NULL. */
static int is_a_line(MPI_Comm comm, const int sides[2]) {
    int got[2] = {-9, -9};
    MPI_Neighbor_allgather(&rank, 1, MPI_INT, got, 1, MPI_INT, comm);
    return got[0] == (rank > 0 ? sides[0] : -9) && got[1] == (rank < size - 1 ? sides[1] : -9);
}

static void topologies(void) {
    int dims[2] = {2, 2}, sides[2] = {rank > 0 ? rank - 1 : MPI_PROC_NULL, rank < size - 1 ? rank + 1 : MPI_PROC_NULL};
    int number, in[2], out[2], weights[2], weighted;
    MPI_Comm comm;
    TOLERATED(MPI_Dims_create(8, 2, dims), MPI_ERR_DIMS, dims[0] == 2 && dims[1] == 2);
    CHECK_CLASS(MPI_Dims_create(6, 2, dims), MPI_ERR_DIMS);
    TOLERATED(MPI_Cart_create(WORLD, 2, INTS(2, 0), INTS(0, 0), 0, &comm), MPI_ERR_DIMS, comm == MPI_COMM_NULL);
    TOLERATED(MPI_Cart_map(WORLD, 1, INTS(0), INTS(0), &number), MPI_ERR_DIMS, number == MPI_UNDEFINED);
    TOLERATED(MPI_Cart_map(WORLD, 1, INTS(size + 1), INTS(0), &number), MPI_ERR_ARG, number == rank);
    TOLERATED(MPI_Graph_map(WORLD, 1, INTS(1), INTS(4), &number), MPI_ERR_RANK, number == (rank ? MPI_UNDEFINED : 0));
    TOLERATED(MPI_Graph_create(WORLD, 3, INTS(2, 4, 6), INTS(MPI_PROC_NULL, 1, 0, 2, 1, MPI_PROC_NULL), 0, &comm), MPI_ERR_RANK,
              is_a_line(comm, sides) && !MPI_Graph_neighbors(comm, rank, 2, out) && !memcmp(out, sides, sizeof out));
    TOLERATED(MPI_Dist_graph_create_adjacent(WORLD, 1, &rank, INTS(-2), 1, &rank, INTS(-2), MPI_INFO_NULL, 0, &comm), MPI_ERR_ARG,
              !MPI_Dist_graph_neighbors(comm, 1, in, weights, 1, out, weights + 1) && weights[0] == -2);
    TOLERATED(MPI_Dist_graph_create(WORLD, 1, &rank, INTS(2), INTS(MPI_PROC_NULL, rank), INTS(5, 6), MPI_INFO_NULL, 0, &comm), MPI_ERR_RANK,
              !MPI_Dist_graph_neighbors_count(comm, in, out, &weighted) && in[0] == 1 && out[0] == 1 &&
                  !MPI_Dist_graph_neighbors(comm, 1, in, weights, 1, out, weights + 1) && weights[1] == 6);
    /* Only the ranks at the ends would fail, and leave the middle one behind. */
    if (strict) sides[0] = MPI_PROC_NULL;
    TOLERATED(MPI_Dist_graph_create_adjacent(WORLD, 2, sides, INTS(1, 1), 2, sides, INTS(1, 1), MPI_INFO_NULL, 0, &comm), MPI_ERR_RANK,
              is_a_line(comm, sides) && !MPI_Dist_graph_neighbors(comm, 2, in, weights, 2, out, weights) && !memcmp(in, sides, sizeof in));
}

int main(int argc, char **argv) {
    int provided;
    strict = argc > 1;
    TOLERATED(MPI_Init_thread(NULL, NULL, 99, &provided), MPI_ERR_ARG, provided == MPI_THREAD_SINGLE);
    if (strict) MPI_Init(NULL, NULL);
    MPI_Comm_rank(WORLD, &rank), MPI_Comm_size(WORLD, &size);
    CHECK(size == 3);
    datatypes();
    freed_handles_last_while_in_use();
    packing();
    operations();
    objects();
    topologies();
    MPI_Finalize();
}
