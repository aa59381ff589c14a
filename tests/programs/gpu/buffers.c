/* GPU buffers where the random programs have none: packing, files, strides, absolute addresses, and a device's reset. */
#include "numbers.h"

#include <unistd.h>

enum { LONG = 700001 };

static void packing(GpuMemory memory) {
    int *in = numbered(memory, LONG, 5, 1), *out = numbered(memory, LONG, 0, 0), *packed = numbered(memory, LONG + 1, 0, 0), at = 4;
    MPI_Aint far = 0;
    MPI_Pack(in, LONG, MPI_INT, packed, 4 * LONG + 4, &at, WORLD), at = 4;
    MPI_Unpack(packed, 4 * LONG + 4, &at, out, LONG, MPI_INT, WORLD);
    CHECK(is_numbered(out, LONG, 5, 1));
    MPI_Reduce_local(in, out, LONG, MPI_INT, MPI_SUM);
    CHECK(is_numbered(out, LONG, 10, 2));
    MPI_Pack_external("external32", in, 1000, MPI_INT, packed, 4000, &far), far = 0;
    CHECK(is_numbered(packed, 1, 5 << 24, 0));
    MPI_Unpack_external("external32", packed, 4000, &far, out, 1000, MPI_INT);
    CHECK(is_numbered(out, 1000, 5, 1));
    gpu_free(memory, in), gpu_free(memory, out), gpu_free(memory, packed);
}

/* The ranks' elements alternate in the file. */
static void files(GpuMemory memory, const char *representation) {
    enum { COUNT = 150001 };
    char name[64];
    int *out = numbered(memory, COUNT, rank, size), *in = numbered(memory, COUNT, 0, 0);
    MPI_File file;
    MPI_Datatype mine;
    MPI_Request request;
    sprintf(name, "/tmp/gpu-buffers.%d", getpid()), MPI_Bcast(name, sizeof name, MPI_CHAR, 0, WORLD);
    MPI_File_open(WORLD, name, MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file);
    MPI_File_set_errhandler(file, MPI_ERRORS_ARE_FATAL);
    MPI_Type_create_resized(MPI_INT, 0, 4 * size, &mine), MPI_Type_commit(&mine);
    MPI_File_set_view(file, 4 * rank, MPI_INT, mine, representation, MPI_INFO_NULL);
    MPI_File_write_all(file, out, COUNT, MPI_INT, MPI_STATUS_IGNORE);
    MPI_File_sync(file), MPI_Barrier(WORLD), MPI_File_sync(file);
    MPI_File_read_at_all(file, 0, in, COUNT, MPI_INT, MPI_STATUS_IGNORE);
    CHECK(is_numbered(in, COUNT, rank, size));
    MPI_File_set_view(file, 0, MPI_INT, MPI_INT, representation, MPI_INFO_NULL);
    MPI_File_iread_at(file, rank * COUNT, in, COUNT, MPI_INT, &request), MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(is_numbered(in, COUNT, rank * COUNT, 1));
    MPI_File_write_at(file, rank * COUNT, out, COUNT, MPI_INT, MPI_STATUS_IGNORE);
    MPI_File_read_at(file, rank * COUNT, in, COUNT, MPI_INT, MPI_STATUS_IGNORE);
    CHECK(is_numbered(in, COUNT, rank, size));
    MPI_File_close(&file), MPI_Type_free(&mine), gpu_free(memory, in), gpu_free(memory, out);
}

/* A face or a block of a cube takes a few copies, however many rows it has. */
static void part_of_a_cube(int planes, int rows, int columns) {
    enum { SIDE = 70, CUBE = SIDE * SIDE * SIDE };
    int count = planes * rows * columns, *cube = numbered(ON_DEVICE, CUBE, 0, 1), *part = malloc(count * sizeof(int));
    int *copy = numbered(ON_DEVICE, CUBE, -1, 0);
    long *copies = stand_in("copies"), before = copies ? *copies : 0;
    MPI_Datatype type;
    MPI_Type_create_subarray(3, (int[]){SIDE, SIDE, SIDE}, (int[]){planes, rows, columns}, (int[]){1, 2, 3}, MPI_ORDER_C, MPI_INT, &type);
    MPI_Type_commit(&type);
    pass_on(cube, 1, type, part, count, MPI_INT);
    for (int i = 0; i < count; i++) CHECK(part[i] == ((i / columns / rows + 1) * SIDE + i / columns % rows + 2) * SIDE + i % columns + 3);
    pass_on(part, count, MPI_INT, copy, 1, type);
    CHECK(!copies || *copies - before <= 10 + count / 1000);
    int *values = fetched(copy, CUBE), changed = 0;
    for (int i = 0; i < CUBE; i++) CHECK(values[i] == i || values[i] == -1), changed += values[i] == i;
    CHECK(changed == count);
    MPI_Type_free(&type), gpu_free(ON_DEVICE, cube), gpu_free(ON_DEVICE, copy), free(part), free(values);
}

static void backwards(void) {
    int *out = numbered(ON_DEVICE, 100, 0, 1), *in = numbered(ON_DEVICE, 50, 0, 0);
    MPI_Datatype type;
    MPI_Type_vector(50, 1, -2, MPI_INT, &type), MPI_Type_commit(&type);
    pass_on(out + 99, 1, type, in, 50, MPI_INT);
    CHECK(is_numbered(in, 50, 99, -2));
    MPI_Type_free(&type), gpu_free(ON_DEVICE, out), gpu_free(ON_DEVICE, in);
}

/* Joins arrays that are numbered on from 1, by absolute addresses or by their distances from the first. */
static void join(int count, int *const *arrays, const int *lengths, int is_absolute) {
    int total = 0;
    MPI_Aint places[3];
    MPI_Datatype type;
    for (int i = 0; i < count; i++) places[i] = (MPI_Aint)arrays[i] - (is_absolute ? 0 : (MPI_Aint)arrays[0]), total += lengths[i];
    MPI_Type_create_hindexed(count, lengths, places, MPI_INT, &type), MPI_Type_commit(&type);
    int *in = numbered(ON_DEVICE, total, 0, 0);
    pass_on(is_absolute ? MPI_BOTTOM : arrays[0], 1, type, in, total, MPI_INT);
    CHECK(is_numbered(in, total, 1, 1));
    MPI_Type_free(&type), gpu_free(ON_DEVICE, in);
}

/* Two arrays of one length look like the rows of one, or like a single run if they are neighbours. */
static void several_allocations_in_one_type(int is_absolute) {
    static int head = 1, tail = 12;
    int *body = numbered(ON_DEVICE, 10, 2, 1);
    join(3, (int *[]){&head, body, &tail}, (int[]){1, 10, 1}, is_absolute);
    join(2, (int *[]){&head, body}, (int[]){1, 1}, is_absolute);
    for (int len = 1000; len <= 1024; len += 24) {
        for (GpuMemory memory = ON_DEVICE; memory <= MANAGED; memory++) {
            int *second = numbered(memory, len, 1 + len, 1), *first = numbered(memory, len, 1, 1);
            join(2, (int *[]){first, second}, (int[]){len, len}, is_absolute);
        }
    }
}

/* The device is never left idle while the host works on a chunk, and little memory is pinned for that. */
static void pipeline(void) {
    enum { COUNT = 4 << 20 };
    int *array = numbered(IN_POOL, COUNT, rank, 1);
    long *most_busy = stand_in("most_busy");
    long pinned = most_busy ? *stand_in("pinned") : 0;
    if (most_busy) *most_busy = 0;
    if (rank == 0) MPI_Send(array, COUNT, MPI_INT, 1, 0, WORLD);
    if (rank == 1) MPI_Recv(array, COUNT, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK(is_numbered(array, COUNT, rank == 1 ? 0 : rank, 1));
    CHECK(!most_busy || rank > 1 || (*most_busy >= 2 && *stand_in("pinned") - pinned <= 8 << 20));
    gpu_free(IN_POOL, array);
}

static void short_reductions_pin_nothing(void) {
    enum { COUNT = 100 };
    int *array = numbered(ON_DEVICE, COUNT, 0, 1);
    long *pinned = stand_in("pinned"), before = pinned ? *pinned : 0;
    MPI_Request requests[COUNT];
    for (int i = 0; i < COUNT; i++) MPI_Iallreduce(MPI_IN_PLACE, array + i, 1, MPI_INT, MPI_SUM, WORLD, &requests[i]);
    MPI_Waitall(COUNT, requests, MPI_STATUSES_IGNORE);
    CHECK(is_numbered(array, COUNT, 0, size) && (!pinned || *pinned == before));
    gpu_free(ON_DEVICE, array);
}

static void a_message_too_long(void) {
    int *out = numbered(ON_DEVICE, LONG, 0, 1), *in = numbered(ON_DEVICE, LONG, -1, 0);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    if (rank == 0) MPI_Send(out, LONG, MPI_INT, 1, 0, WORLD);
    if (rank == 1) CHECK_CLASS(MPI_Recv(in, LONG / 2, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE), MPI_ERR_TRUNCATE);
    CHECK(rank != 1 || (is_numbered(in, LONG / 2, 0, 1) && is_numbered(in + LONG / 2, LONG - LONG / 2, -1, 0)));
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL), gpu_free(ON_DEVICE, in), gpu_free(ON_DEVICE, out);
}

/* MPI neither needs the thread's context nor changes it, and leaves no error behind. */
static void the_programs_state_is_left_alone(void) {
    int *out = numbered(ON_DEVICE, 9, rank, 0), in[9];
    size_t current = 0, other = gpu_is_hip && stand_in("copies") ? !gpu_ordinal : gpu_is_hip ? gpu_ordinal : 0;
    GPU_CALL("cuCtxSetCurrent", "hipSetDevice", other);
    pass_on(out, 9, MPI_INT, in, 9, MPI_INT);
    GPU_CALL("cuCtxGetCurrent", "hipGetDevice", (size_t)&current);
    CHECK(current == other && in[8] == previous());
    if (gpu_is_hip) gpu_call("hipGetLastError", (size_t[4]){0});
    gpu_use(), gpu_free(ON_DEVICE, out);
}

static void after_a_reset(void) {
    MPI_Barrier(WORLD);
    GPU_CALL("cuDevicePrimaryCtxReset_v2", "hipDeviceReset", gpu_ordinal);
    if (!gpu_is_hip) gpu_call("cuDevicePrimaryCtxRetain", (size_t[4]){(size_t)&gpu_context, gpu_ordinal});
    int *out = numbered(ON_DEVICE, LONG, rank, 1), *in = numbered(ON_DEVICE, LONG, 0, 0);
    pass_on(out, LONG, MPI_INT, in, LONG, MPI_INT);
    CHECK(is_numbered(in, LONG, previous(), 1));
}

int main(void) {
    int before = 1;
    start();
    /* The driver comes after the fast paths have been used, and after other libraries have come and gone. */
    dlclose(dlopen("libresolv.so.2", RTLD_NOW));
    MPI_Allreduce(MPI_IN_PLACE, &before, 1, MPI_INT, MPI_SUM, WORLD);
    CHECK(before == size && size > 1);
    for (GpuMemory memory = 0; memory < GPU_MEMORIES; memory++) packing(memory), files(memory, "native");
    files(ON_DEVICE, "external32");
    part_of_a_cube(1, 60, 60), part_of_a_cube(60, 1, 60), part_of_a_cube(60, 60, 1), part_of_a_cube(61, 59, 57);
    backwards(), several_allocations_in_one_type(0), several_allocations_in_one_type(1);
    pipeline(), short_reductions_pin_nothing(), a_message_too_long(), the_programs_state_is_left_alone(), after_a_reset();
    return MPI_Finalize();
}
