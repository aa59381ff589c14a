/* The datatype chapter and the operations, as a C program sees them. */
#include "check.h"

static MPI_Datatype committed(MPI_Datatype type) {
    MPI_Type_commit(&type);
    return type;
}

/* Each rank sends a column of its matrix, which the next receives backwards. */
static void transfers(void) {
    enum { N = 20000 };
    static double matrix[N][3], backwards[N];
    MPI_Datatype column, reversed;
    MPI_Type_vector(N, 1, 3, MPI_DOUBLE, &column);
    MPI_Type_create_resized(MPI_DOUBLE, 0, -8, &reversed);
    for (int i = 0; i < N; i++) matrix[i][1] = rank * N + i;
    int from = (rank + size - 1) % size;
    MPI_Sendrecv(&matrix[0][1], 1, committed(column), (rank + 1) % size, 0, &backwards[N - 1], N, committed(reversed),
                 from, 0, WORLD, MPI_STATUS_IGNORE);
    for (int i = 0; i < N; i++) CHECK(backwards[N - 1 - i] == from * N + i);
}

static void decoding(void) {
    int sizes[] = {40, 6}, how[] = {MPI_DISTRIBUTE_CYCLIC, MPI_DISTRIBUTE_BLOCK}, grid[] = {2, 3};
    int blocks[] = {7, MPI_DISTRIBUTE_DFLT_DARG}, integers[12], counts[3], combiner, bytes;
    MPI_Datatype real, again, array, old;
    MPI_Type_create_f90_real(10, MPI_UNDEFINED, &real);
    MPI_Type_create_f90_real(10, MPI_UNDEFINED, &again);
    MPI_Type_create_darray(6, 4, 2, sizes, how, blocks, grid, MPI_ORDER_FORTRAN, real, &array);
    MPI_Type_size(array, &bytes);
    CHECK(real == again && bytes == 19 * 2 * 8);

    MPI_Type_get_envelope(array, &counts[0], &counts[1], &counts[2], &combiner);
    CHECK(combiner == MPI_COMBINER_DARRAY && counts[0] == 12 && counts[1] == 0 && counts[2] == 1);
    MPI_Type_get_contents(array, 12, 0, 1, integers, NULL, &old);
    int expected[] = {6, 4, 2, 40, 6, how[0], how[1], blocks[0], blocks[1], 2, 3, MPI_ORDER_FORTRAN};
    CHECK(memcmp(integers, expected, sizeof expected) == 0 && old == real);
    CHECK_CLASS(MPI_Type_get_contents(array, 11, 0, 1, integers, NULL, &old), MPI_ERR_ARG);
    CHECK(MPI_Type_free(&real) == MPI_SUCCESS && MPI_Type_size(again, &bytes) == MPI_SUCCESS);
    MPI_Type_free(&array);
    char name[MPI_MAX_OBJECT_NAME];
    CHECK(MPI_Type_get_name(array, name, &bytes) == MPI_SUCCESS && strcmp(name, "MPI_DATATYPE_NULL") == 0);
}

static void packing(void) {
    short small = 0x0102;
    long large = -2;
    MPI_Aint addresses[2], at = 0;
    MPI_Datatype both;
    MPI_Get_address(&small, &addresses[0]);
    MPI_Get_address(&large, &addresses[1]);
    MPI_Type_create_struct(2, (int[]){1, 1}, addresses, (MPI_Datatype[]){MPI_SHORT, MPI_LONG}, &both);

    char packed[16];
    int position = 0;
    CHECK_CLASS(MPI_Pack(MPI_BOTTOM, 1, both, packed, 16, &position, WORLD), MPI_ERR_TYPE);
    MPI_Pack(MPI_BOTTOM, 1, committed(both), packed, 16, &position, WORLD);
    CHECK_CLASS(MPI_Pack(MPI_BOTTOM, 1, both, packed, 16, &position, WORLD), MPI_ERR_TRUNCATE);
    CHECK(position == 10);
    small = large = position = 0;
    MPI_Unpack(packed, 10, &position, MPI_BOTTOM, 1, both, WORLD);
    MPI_Pack_external("external32", MPI_BOTTOM, 1, both, packed, 16, &at);
    CHECK(at == 6 && memcmp(packed, "\x01\x02\xff\xff\xff\xfe", 6) == 0);
    small = large = at = 0;
    MPI_Unpack_external("external32", packed, 6, &at, MPI_BOTTOM, 1, both);
    CHECK(small == 0x0102 && large == -2);
}

static void add_spaced(void *in, void *inout, int *count, MPI_Datatype *type) {
    MPI_Aint lower, extent;
    CHECK(MPI_Type_get_extent(*type, &lower, &extent) == MPI_SUCCESS);
    for (int i = 0; i < *count; i++) ((int *)inout)[i * extent / 4] += ((int *)in)[i * extent / 4];
}

static void operations(void) {
    struct { long double value; int index; } mine[] = {{1.5L, 4}, {2, 9}}, best[] = {{1, 0}, {2, 3}};
    MPI_Reduce_local(mine, best, 2, MPI_LONG_DOUBLE_INT, MPI_MAXLOC);
    CHECK(best[0].value == 1.5L && best[0].index == 4 && best[1].index == 3);
    CHECK_CLASS(MPI_Reduce_local(mine, best, 1, MPI_DOUBLE, MPI_BXOR), MPI_ERR_OP);

    /* The type and the operation may be freed while a reduction uses them. */
    int ones[] = {1, -1, 1, -1}, sums[] = {0, 7, 0, 7};
    MPI_Datatype spaced;
    MPI_Op add;
    MPI_Request request;
    MPI_Type_create_resized(MPI_INT, 0, 8, &spaced);
    MPI_Op_create(add_spaced, 1, &add);
    MPI_Iallreduce(ones, sums, 2, committed(spaced), add, WORLD, &request);
    MPI_Type_free(&spaced);
    MPI_Op_free(&add);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(sums[0] == size && sums[1] == 7 && sums[2] == size && sums[3] == 7);
}

/* The vendors have these beyond the standard; MPICH only in older versions. */
static void complex_pairs(void) {
#ifdef MPICH
    MPI_Datatype pairs[] = {0x4c001024, 0x4c002025};
#else
    MPI_Datatype pairs[] = {MPI_2COMPLEX, MPI_2DOUBLE_COMPLEX};
#endif
    for (int i = 0; i < 2; i++) {
        double sent[8] = {1, 2, 3, 4, 5, 6, 7, 8}, got[8] = {0};
        MPI_Status status;
        int bytes, elements;
        MPI_Type_size(pairs[i], &bytes);
        MPI_Sendrecv(sent, 2, pairs[i], rank, 0, got, 2, pairs[i], rank, 0, WORLD, &status);
        MPI_Get_elements(&status, pairs[i], &elements);
        CHECK(bytes == 16 << i && elements == 4 && memcmp(sent, got, 2 * bytes) == 0);
        CHECK_CLASS(MPI_Reduce_local(sent, got, 1, pairs[i], MPI_MAXLOC), MPI_ERR_OP);
    }
}

int main(void) {
    start();
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    transfers();
    decoding();
    packing();
    operations();
    complex_pairs();
    return MPI_Finalize();
}
