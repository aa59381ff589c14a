/* Every constructor, what a type says of itself, and packing. */
#include "tour.h"

static const int numbers[12] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};

/* Whether one of a type picks these of the numbers. Frees the type. */
#define PICKS(type, ...) picks(&type, (int[]){__VA_ARGS__}, sizeof((int[]){__VA_ARGS__}) / sizeof(int))

static int picks(MPI_Datatype *type, const int *expected, int count) {
    char packed[sizeof numbers];
    int picked[12];
    Count bytes, room, written = 0, read = 0;
    MPI_Type_commit(type), MPI_Type_size(*type, &bytes), MPI_Pack_size(1, *type, WORLD, &room);
    MPI_Pack(numbers, 1, *type, packed, sizeof packed, &written, WORLD);
    MPI_Unpack(packed, written, &read, picked, count, MPI_INT, WORLD);
    MPI_Type_free(type);
    return bytes == count * 4 && written <= room && read == written && !memcmp(picked, expected, bytes);
}

static void constructors(void) {
    MPI_Datatype type, copy, ints[] = {MPI_INT, MPI_INT};
    Count lengths[] = {2, 1}, places[] = {5, 1};
    Bytes bytes[] = {20, 4};
    MPI_Type_contiguous(3, MPI_INT, &type), CHECK(PICKS(type, 0, 1, 2));
    MPI_Type_vector(2, 2, 5, MPI_INT, &type), MPI_Type_dup(type, &copy), CHECK(PICKS(type, 0, 1, 5, 6) && PICKS(copy, 0, 1, 5, 6));
    MPI_Type_create_hvector(2, 1, 12, MPI_INT, &type), CHECK(PICKS(type, 0, 3));
    MPI_Type_indexed(2, lengths, places, MPI_INT, &type), CHECK(PICKS(type, 5, 6, 1));
    MPI_Type_create_hindexed(2, lengths, bytes, MPI_INT, &type), CHECK(PICKS(type, 5, 6, 1));
    MPI_Type_create_indexed_block(2, 2, places, MPI_INT, &type), CHECK(PICKS(type, 5, 6, 1, 2));
    MPI_Type_create_hindexed_block(2, 2, bytes, MPI_INT, &type), CHECK(PICKS(type, 5, 6, 1, 2));
    MPI_Type_create_struct(2, lengths, bytes, ints, &type), CHECK(PICKS(type, 5, 6, 1));
    MPI_Type_create_subarray(2, (Count[]){3, 4}, (Count[]){2, 1}, (Count[]){1, 2}, MPI_ORDER_C, MPI_INT, &type), CHECK(PICKS(type, 6, 10));
    MPI_Type_create_darray(3, 1, 1, (Count[]){12}, (int[]){MPI_DISTRIBUTE_CYCLIC}, (int[]){2}, (int[]){3}, MPI_ORDER_C, MPI_INT, &type);
    CHECK(PICKS(type, 2, 3, 8, 9));
#if !defined OPEN_MPI && !defined LARGE_COUNTS
    /* What MPI 3.0 removed, and old programs still call. */
    MPI_Aint low, high, extent, address;
    MPI_Type_hvector(2, 1, 12, MPI_INT, &type), CHECK(PICKS(type, 0, 3));
    MPI_Type_hindexed(2, lengths, bytes, MPI_INT, &type), CHECK(PICKS(type, 5, 6, 1));
    MPI_Type_struct(2, lengths, bytes, ints, &type), MPI_Address(&low, &address);
    MPI_Type_lb(type, &low), MPI_Type_ub(type, &high), MPI_Type_extent(type, &extent);
    CHECK(low == 4 && high == 28 && extent == 24 && address == (MPI_Aint)&low && PICKS(type, 5, 6, 1));
#endif
}

static void bounds_and_contents(void) {
    MPI_Datatype type, old;
    MPI_Count low_x, extent_x, bytes_x;
    MPI_Aint addresses[2];
    Bytes low, extent;
    Count integers, address_count, types;
    int combiner;
    MPI_Type_create_resized(MPI_DOUBLE, -8, 40, &type);
    MPI_Type_get_extent(type, &low, &extent), MPI_Type_get_extent_x(type, &low_x, &extent_x), MPI_Type_size_x(type, &bytes_x);
    CHECK(low == -8 && extent == 40 && low_x == -8 && extent_x == 40 && bytes_x == 8);
    MPI_Type_get_true_extent(type, &low, &extent), MPI_Type_get_true_extent_x(type, &low_x, &extent_x);
    CHECK(low == 0 && extent == 8 && low_x == 0 && extent_x == 8);
#ifdef LARGE_COUNTS
    Count count_count, counts[2];
    MPI_Type_get_envelope(type, &integers, &address_count, &count_count, &types, &combiner);
    MPI_Type_get_contents(type, 0, 0, 2, 1, NULL, addresses, counts, &old);
    CHECK(address_count == 0 && count_count == 2 && SAME(counts, -8, 40));
#else
    MPI_Type_get_envelope(type, &integers, &address_count, &types, &combiner), MPI_Type_get_contents(type, 0, 2, 1, NULL, addresses, &old);
    CHECK(address_count == 2 && SAME(addresses, -8, 40));
#endif
    CHECK(combiner == MPI_COMBINER_RESIZED && integers == 0 && types == 1 && old == MPI_DOUBLE);
    MPI_Type_free(&type);

    MPI_Get_address(&numbers[1], &addresses[0]), MPI_Get_address(&numbers[4], &addresses[1]);
    CHECK(MPI_Aint_diff(addresses[1], addresses[0]) == 12 && MPI_Aint_add(addresses[0], 12) == addresses[1]);
}

static void predefined_types(void) {
    MPI_Datatype type;
    Count bytes;
    MPI_Type_create_f90_integer(5, &type), MPI_Type_size(type, &bytes), CHECK(bytes == 4);
    MPI_Type_create_f90_complex(15, MPI_UNDEFINED, &type), MPI_Type_size(type, &bytes), CHECK(bytes == 16);
    MPI_Type_match_size(MPI_TYPECLASS_REAL, 8, &type), MPI_Type_size(type, &bytes), CHECK(bytes == 8);
#if MPI_VERSION >= 5
    MPI_Type_get_value_index(MPI_DOUBLE, MPI_INT, &type), CHECK(type == MPI_DOUBLE_INT);
    MPI_Type_get_value_index(MPI_BYTE, MPI_C_BOOL, &type), CHECK(type == MPI_DATATYPE_NULL);
#endif
}

static void external_form(void) {
    unsigned char packed[8];
    long out[2] = {0x01020304, -2}, in[2];
    Bytes room, written = 0, read = 0;
    MPI_Pack_external_size("external32", 2, MPI_LONG, &room), MPI_Pack_external("external32", out, 2, MPI_LONG, packed, 8, &written);
    MPI_Unpack_external("external32", packed, 8, &read, in, 2, MPI_LONG);
    CHECK(room == 8 && written == 8 && read == 8 && SAME(packed, 1, 2, 3, 4, 255, 255, 255, 254) && SAME(in, 0x01020304, -2));
}

static void subtract(void *in, void *inout, Count *count, MPI_Datatype *type) {
    for (int i = 0; i < *count && *type == MPI_INT; i++) ((int *)inout)[i] = ((int *)in)[i] - ((int *)inout)[i];
}

static void operations(void) {
    MPI_Op op;
    int values[2] = {10, 20}, commutes;
    MPI_Op_create(subtract, 0, &op), MPI_Op_commutative(op, &commutes), MPI_Reduce_local(numbers + 1, values, 2, MPI_INT, op);
    CHECK(!commutes && SAME(values, -9, -18));
    MPI_Op_free(&op), MPI_Op_commutative(MPI_SUM, &commutes), CHECK(commutes);
}

static void datatypes(void) { constructors(), bounds_and_contents(), predefined_types(), external_form(), operations(); }
