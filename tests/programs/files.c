/* File pointers, the end of the file, data representations and errors. The argument is the file's name. */
#include "check.h"
#include <signal.h>
#include <sys/resource.h>

static const char *name;

static MPI_File create(void) {
    MPI_File file;
    int mode = MPI_MODE_CREATE | MPI_MODE_EXCL | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE;
    CHECK(MPI_File_open(WORLD, name, mode, MPI_INFO_NULL, &file) == MPI_SUCCESS);
    return file;
}

/* Gives each rank every size'th int. */
static void interleave(MPI_File file, const char *representation) {
    MPI_Datatype spaced;
    MPI_Type_create_resized(MPI_INT, 0, size * sizeof(int), &spaced);
    MPI_Type_commit(&spaced);
    CHECK(MPI_File_set_view(file, rank * sizeof(int), MPI_INT, spaced, representation, MPI_INFO_NULL) == MPI_SUCCESS);
    MPI_Type_free(&spaced);
}

static void shared_pointer(void) {
    MPI_File file = create();
    MPI_Offset position;
    MPI_File_set_view(file, 8, MPI_INT, MPI_INT, "native", MPI_INFO_NULL);
    MPI_File_write_ordered(file, &rank, 1, MPI_INT, MPI_STATUS_IGNORE);
    for (int i = 0; i < 10; i++) MPI_File_write_shared(file, &(int){rank + 1}, 1, MPI_INT, MPI_STATUS_IGNORE);
    MPI_File_sync(file);
    MPI_Barrier(WORLD);
    MPI_File_get_position_shared(file, &position);
    CHECK(position == 11 * size);

    int values[10], sum = 0;
    MPI_File_seek_shared(file, -11 * size, MPI_SEEK_END);
    MPI_File_read_ordered_begin(file, values, 1, MPI_INT);
    CHECK(MPI_File_read_all_begin(file, values, 1, MPI_INT) != MPI_SUCCESS);
    MPI_File_read_ordered_end(file, values, MPI_STATUS_IGNORE);
    CHECK(values[0] == rank);
    MPI_File_read_shared(file, values, 10, MPI_INT, MPI_STATUS_IGNORE);
    for (int i = 0; i < 10; i++) sum += values[i];
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, WORLD);
    CHECK(sum == 5 * size * (size + 1));
    MPI_File_close(&file);
}

static void short_reads(void) {
    MPI_File file = create();
    MPI_File_set_size(file, (20 * size + 1) * sizeof(int));
    int expected = 20 + (rank == 0), values[30], got;
    for (int way = 0; way < 4; way++) {
        MPI_Status status;
        interleave(file, way / 2 ? "external32" : "native");
        memset(values, -1, sizeof values);
        (way % 2 ? MPI_File_read_all : MPI_File_read)(file, values, 30, MPI_INT, &status);
        MPI_Get_count(&status, MPI_INT, &got);
        CHECK(got == expected);
        for (int i = 0; i < 30; i++) CHECK(values[i] == (i < expected ? 0 : -1));
    }
    MPI_Offset end, byte;
    MPI_File_seek(file, 0, MPI_SEEK_END);
    MPI_File_get_position(file, &end);
    MPI_File_get_byte_offset(file, end, &byte);
    CHECK(end == expected && byte == 4 * (expected * size + rank));
    MPI_File_close(&file);
}

/* A representation that keeps each int in one byte. */
static int widen(void *memory, MPI_Datatype type, int count, void *stored, MPI_Offset first, void *state) {
    for (int i = 0; i < count; i++) ((int *)memory)[first + i] = ((char *)stored)[i];
    return type == MPI_INT && state == &name ? MPI_SUCCESS : MPI_ERR_TYPE;
}

static int narrow(void *memory, MPI_Datatype type, int count, void *stored, MPI_Offset first, void *state) {
    for (int i = 0; i < count; i++) ((char *)stored)[i] = ((int *)memory)[first + i];
    return type == MPI_INT && state == &name ? MPI_SUCCESS : MPI_ERR_TYPE;
}

static int one_byte(MPI_Datatype type, MPI_Aint *extent, void *state) {
    (void)type, (void)state;
    *extent = 1;
    return MPI_SUCCESS;
}

static void representations(void) {
    MPI_File file = create();
    int values[] = {0x41, 0x42}, back[2];
    char bytes[4];
    MPI_Aint extent;
    CHECK(MPI_Register_datarep("tiny", widen, narrow, one_byte, &name) == MPI_SUCCESS);
    CHECK_CLASS(MPI_Register_datarep("tiny", widen, narrow, one_byte, &name), MPI_ERR_DUP_DATAREP);
    for (int tiny = 0; tiny < 2; tiny++) {
        MPI_File_set_view(file, 8 * rank, MPI_INT, MPI_INT, tiny ? "tiny" : "external32", MPI_INFO_NULL);
        MPI_File_get_type_extent(file, MPI_LONG, &extent);
        MPI_File_write_all(file, values, 2, MPI_INT, MPI_STATUS_IGNORE);
        MPI_File_read_at_all(file, 0, back, 2, MPI_INT, MPI_STATUS_IGNORE);
        CHECK(extent == (tiny ? 1 : 4) && memcmp(back, values, sizeof values) == 0);
        if (tiny) CHECK_CLASS(MPI_File_write_at(file, 0, values, 1, MPI_FLOAT, MPI_STATUS_IGNORE), MPI_ERR_CONVERSION);
        MPI_File_set_view(file, 8 * rank, MPI_BYTE, MPI_BYTE, "native", MPI_INFO_NULL);
        MPI_File_read(file, bytes, 4, MPI_BYTE, MPI_STATUS_IGNORE);
        CHECK(memcmp(bytes, tiny ? "AB\0A" : "\0\0\0A", 4) == 0);
    }
    CHECK_CLASS(MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "huge", MPI_INFO_NULL), MPI_ERR_UNSUPPORTED_DATAREP);
    MPI_File_close(&file);
}

/* Each of these fails on one rank at least, and leaves no other waiting. */
static void errors(void) {
    static int values[1000];
    MPI_File file, other;
    CHECK_CLASS(MPI_File_open(WORLD, name, MPI_MODE_RDONLY, MPI_INFO_NULL, &other), MPI_ERR_NO_SUCH_FILE);
    CHECK_CLASS(MPI_File_open(WORLD, name, MPI_MODE_RDONLY | MPI_MODE_CREATE, MPI_INFO_NULL, &other), MPI_ERR_AMODE);
    file = create();
    int exclusive = MPI_MODE_CREATE | MPI_MODE_EXCL | MPI_MODE_RDWR, last = rank == size - 1;
    CHECK_CLASS(MPI_File_open(WORLD, name, exclusive, MPI_INFO_NULL, &other), MPI_ERR_FILE_EXISTS);
    CHECK_CLASS(MPI_File_open(WORLD, last ? "" : name, MPI_MODE_RDONLY, MPI_INFO_NULL, &other), MPI_ERR_NO_SUCH_FILE);
    interleave(file, "native");
    CHECK_CLASS(MPI_File_write_at_all(file, last ? -1 : 0, values, 1000, MPI_INT, MPI_STATUS_IGNORE), last ? MPI_ERR_ARG : MPI_SUCCESS);

    /* Rank 0 writes for the others too, so they must hear that it could not. */
    struct rlimit before;
    getrlimit(RLIMIT_FSIZE, &before);
    signal(SIGXFSZ, SIG_IGN);
    if (rank == 0) setrlimit(RLIMIT_FSIZE, &(struct rlimit){1 << 30, before.rlim_max});
    int code = MPI_File_write_at_all(file, 1 << 30, values, 1000, MPI_INT, MPI_STATUS_IGNORE);
    setrlimit(RLIMIT_FSIZE, &before);
    char text[MPI_MAX_ERROR_STRING];
    MPI_Error_string(code, text, &(int){0});
    CHECK(class_of(code) == MPI_ERR_IO && strstr(text, name) && strstr(text, "too large"));

    MPI_File_open(WORLD, name, MPI_MODE_WRONLY, MPI_INFO_NULL, &other);
    CHECK_CLASS(MPI_File_read(other, values, 1, MPI_INT, MPI_STATUS_IGNORE), MPI_ERR_ACCESS);
    MPI_File_close(&other);
    MPI_File_close(&file);
}

int main(int argc, char **argv) {
    start();
    CHECK(argc == 2);
    name = argv[1];
    shared_pointer();
    short_reads();
    representations();
    errors();
    return MPI_Finalize();
}
