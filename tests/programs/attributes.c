#include "check.h"

static long order[4];
static int deletions, refusal = MPI_SUCCESS;

static int copy_plus_extra(MPI_Comm comm, int keyval, void *extra, void *in, void *out, int *flag) {
    *(long *)out = (long)in + (long)extra;
    *flag = 1;
    return refusal;
}

/* Uses MPI, as a callback may, also during MPI_Finalize. */
static int record(MPI_Comm comm, int keyval, void *value, void *extra) {
    int finalized;
    MPI_Finalized(&finalized);
    CHECK(!finalized && MPI_Barrier(comm) == MPI_SUCCESS);
    order[deletions++ % 4] = (long)value;
    return refusal;
}

int main(void) {
    start();
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    int counted, shared, private, flag, *bound;
    long value;
    MPI_Comm copy, second;
    MPI_Comm_create_keyval(copy_plus_extra, record, &counted, (void *)5);
    MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, &shared, NULL);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, MPI_COMM_NULL_DELETE_FN, &private, NULL);

    MPI_Comm_dup(WORLD, &copy);
    MPI_Comm_set_attr(copy, counted, (void *)1);
    MPI_Comm_set_attr(copy, counted, (void *)10);
    CHECK(deletions == 1 && order[0] == 1);
    MPI_Comm_set_attr(copy, shared, (void *)20);
    MPI_Comm_set_attr(copy, private, (void *)30);
    MPI_Comm_dup(copy, &second);
    MPI_Comm_get_attr(second, counted, &value, &flag);
    CHECK(flag && value == 15);
    MPI_Comm_get_attr(second, shared, &value, &flag);
    CHECK(flag && value == 20);
    MPI_Comm_get_attr(second, private, &value, &flag);
    CHECK(!flag);
    MPI_Comm_free(&second);
    CHECK(deletions == 2 && order[1] == 15 && second == MPI_COMM_NULL);

    refusal = MPI_ERR_OTHER;
    second = WORLD;
    CHECK(MPI_Comm_dup(copy, &second) == MPI_ERR_OTHER && second == MPI_COMM_NULL);
    CHECK(MPI_Comm_free(&copy) == MPI_ERR_OTHER && copy != MPI_COMM_NULL);
    refusal = MPI_SUCCESS;
    MPI_Comm_free_keyval(&counted);
    CHECK(counted == MPI_KEYVAL_INVALID && MPI_Comm_free(&copy) == MPI_SUCCESS && deletions == 4);

    MPI_Comm_get_attr(WORLD, MPI_TAG_UB, &bound, &flag);
    CHECK(flag && *bound >= 32767);
    MPI_Comm_get_attr(WORLD, MPI_HOST, &bound, &flag);
    CHECK(flag && *bound == MPI_PROC_NULL);
    CHECK_CLASS(MPI_Comm_set_attr(WORLD, MPI_TAG_UB, NULL), MPI_ERR_KEYVAL);
    CHECK_CLASS(MPI_Type_set_attr(MPI_INT, shared, NULL), MPI_ERR_KEYVAL);

    for (long i = 1; i <= 3; i++) {
        MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, record, &counted, NULL);
        MPI_Comm_set_attr(MPI_COMM_SELF, counted, (void *)i);
    }
    MPI_Finalize();
    CHECK(deletions == 7 && order[0] == 3 && order[1] == 2 && order[2] == 1);
}
