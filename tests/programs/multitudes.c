/* Very many objects of one kind:  multitudes COUNT KIND... A cost that grows with the square keeps it from ending.
 * They are made, used and freed from the first on, then from the last on, and then left for MPI_Finalize. */
#include "check.h"

typedef union {
    MPI_Comm comm;
    MPI_Datatype type;
    MPI_Errhandler handler;
    MPI_Group group;
    MPI_Info info;
    MPI_Op op;
    MPI_Session session;
    int number;
    long *memory;
} Object;

static Object *all;
static MPI_Group world;
static MPI_Comm holder;
static MPI_Info keys;
static long count, deleted;

static int count_deletion(MPI_Comm comm, int keyval, void *value, void *extra) { return deleted++, MPI_SUCCESS; }
static void reduce(void *in, void *inout, int *length, MPI_Datatype *type) {}
static void handle(MPI_Comm *comm, int *code, ...) {}

static const char *key(long i) {
    static char text[32];
    return sprintf(text, "key %ld", i), text;
}

static int number;
static long value;
static char text[MPI_MAX_INFO_KEY + 1];
static MPI_Group group;

/* Each kind, as the statements that make, use and free the object `it`, which is the i-th. */
#define KINDS \
    KIND(keyvals, MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, count_deletion, &it->number, NULL), \
         (MPI_Comm_get_attr(WORLD, it->number, &value, &number), CHECK(!number)), MPI_Comm_free_keyval(&it->number)) \
    KIND(attributes, \
         (MPI_Comm_create_keyval(MPI_COMM_DUP_FN, count_deletion, &it->number, NULL), MPI_Comm_set_attr(MPI_COMM_SELF, it->number, (void *)i)), \
         (MPI_Comm_get_attr(MPI_COMM_SELF, it->number, &value, &number), CHECK(number && value == i)), \
         (MPI_Comm_delete_attr(MPI_COMM_SELF, it->number), MPI_Comm_free_keyval(&it->number))) \
    KIND(datatypes, (MPI_Type_contiguous(i, MPI_CHAR, &it->type), MPI_Type_commit(&it->type)), \
         (MPI_Type_size(it->type, &number), CHECK(number == i)), MPI_Type_free(&it->type)) \
    KIND(nested, (i ? MPI_Type_dup(it[-1].type, &it->type) : MPI_Type_create_struct(3, (int[]){1, 2, 1}, (MPI_Aint[]){0, 8, 20}, \
                  (MPI_Datatype[]){MPI_INT, MPI_INT, MPI_CHAR}, &it->type), MPI_Type_commit(&it->type)), \
         (MPI_Type_size(it->type, &number), CHECK(number == 13)), MPI_Type_free(&it->type)) \
    KIND(groups, MPI_Group_incl(world, 1, &rank, &it->group), (MPI_Group_rank(it->group, &number), CHECK(number == 0)), \
         MPI_Group_free(&it->group)) \
    KIND(shared_groups, MPI_Comm_group(WORLD, &it->group), CHECK(it->group == world), MPI_Group_free(&it->group)) \
    KIND(infos, MPI_Info_create(&it->info), (MPI_Info_get_nkeys(it->info, &number), CHECK(number == 0)), MPI_Info_free(&it->info)) \
    KIND(keys, MPI_Info_set(keys, key(i), "value"), (MPI_Info_get_nthkey(keys, i, text), CHECK(!strcmp(text, key(i)))), \
         (MPI_Info_get_nthkey(keys, 0, text), MPI_Info_delete(keys, key(i)))) \
    KIND(operations, MPI_Op_create(reduce, i % 2, &it->op), \
         (MPI_Op_commutative(MPI_Op_f2c(MPI_Op_c2f(it->op)), &number), CHECK(number == i % 2)), MPI_Op_free(&it->op)) \
    KIND(handlers, MPI_Comm_create_errhandler(handle, &it->handler), MPI_Comm_set_errhandler(holder, it->handler), \
         MPI_Errhandler_free(&it->handler)) \
    KIND(classes, MPI_Add_error_class(&it->number), CHECK(class_of(it->number) == it->number), MPI_Remove_error_class(it->number)) \
    KIND(codes, MPI_Add_error_code(MPI_ERR_IO, &it->number), CHECK(class_of(it->number) == MPI_ERR_IO), MPI_Remove_error_code(it->number)) \
    KIND(communicators, (MPI_Comm_dup(MPI_COMM_SELF, &it->comm), MPI_Comm_set_errhandler(it->comm, MPI_ERRORS_RETURN)), \
         (MPI_Comm_group(it->comm, &group), MPI_Group_size(group, &number), CHECK(number == 1)), MPI_Comm_free(&it->comm)) \
    KIND(memory, (MPI_Alloc_mem(sizeof(long), MPI_INFO_NULL, &it->memory), *it->memory = i), CHECK(*it->memory == i), MPI_Free_mem(it->memory)) \
    KIND(sessions, MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &it->session), \
         (MPI_Group_from_session_pset(it->session, "mpi://SELF", &group), MPI_Group_free(&group)), MPI_Session_finalize(&it->session))

#define EACH(index, statement) \
    for (long step = 0; step < count; step++) { \
        long i = index; \
        Object *it = &all[i]; \
        statement; \
    }

static void exercise(const char *kind) {
#define KIND(name, make, use, end) \
    for (int round = 0; !strcmp(kind, #name); round++) { \
        EACH(step, make) EACH(step, use) \
        if (round == 2) return; \
        EACH(round ? count - 1 - step : step, end) \
    }
    KINDS
    CHECK(!"the kind is known");
}

/* Each freed communicator still has a request, for whose errors its handler is kept. */
static void free_communicators_in_use(void) {
    MPI_Request *requests = malloc(count * sizeof *requests);
    EACH(step, (MPI_Comm_dup(MPI_COMM_SELF, &it->comm), MPI_Comm_set_errhandler(it->comm, MPI_ERRORS_RETURN),
                MPI_Recv_init(&number, 1, MPI_INT, 0, 0, it->comm, &requests[i]), MPI_Comm_free(&it->comm)))
    EACH(step, MPI_Request_free(&requests[i]))
}

/* The last handle made is in the overflow if there are more than two million. */
static void stale_handles_are_refused(void) {
    MPI_Op stale = all[count - 1].op, fresh;
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    CHECK_CLASS(MPI_Type_size((MPI_Datatype)stale, &number), MPI_ERR_TYPE);
    MPI_Op_free(&all[count - 1].op);
    for (int i = 0; i < 10000; i++) MPI_Op_create(reduce, 0, &fresh), CHECK(fresh != stale), MPI_Op_free(&fresh);
    CHECK_CLASS(MPI_Op_commutative(stale, &number), MPI_ERR_OP);
    for (long garbage = -1; garbage > -(1L << 30); garbage -= 999983) CHECK_CLASS(MPI_Win_fence(0, (MPI_Win)garbage), MPI_ERR_WIN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_ARE_FATAL);
}

int main(int argc, char **argv) {
    start();
    count = atol(argv[1]), all = malloc(count * sizeof *all);
    MPI_Comm_group(WORLD, &world), MPI_Comm_dup(WORLD, &holder), MPI_Info_create(&keys);
    long attributes = 0;
    for (char **kind = argv + 2; *kind; kind++) {
        if (!strcmp(*kind, "in_use")) free_communicators_in_use();
        else exercise(*kind);
        if (!strcmp(*kind, "operations")) stale_handles_are_refused();
        if (!strcmp(*kind, "attributes")) MPI_Comm_dup(MPI_COMM_SELF, &holder), MPI_Comm_free(&holder), attributes += 4 * count;
    }
    MPI_Finalize();
    CHECK(deleted == attributes);
    if (!strcmp(argv[argc - 1], "sessions")) EACH(step, MPI_Session_finalize(&it->session))
}
