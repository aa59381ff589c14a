/* Every way to read and write a file, in the working directory. */
#include "tour.h"

static MPI_File file;

/* Each rank writes a number and reads it back. A pointer that is shared leaves open whose number a rank gets. */
#define ROUND_TRIP(is_own, write, read) \
    do { \
        int out = 10 * __LINE__ + rank, in = 0; \
        MPI_Request request = MPI_REQUEST_NULL; \
        MPI_Status status; \
        rewind_file(); \
        write; \
        if (request != MPI_REQUEST_NULL) MPI_Wait(&request, &status); \
        CHECK(count_of(&status, MPI_INT) == 1); \
        rewind_file(), memset(&status, 0, sizeof status); \
        read; \
        if (request != MPI_REQUEST_NULL) MPI_Wait(&request, &status); \
        CHECK(count_of(&status, MPI_INT) == 1 && (is_own ? in == out : in / 10 == out / 10)); \
    } while (0)
#define OUT &out, 1, MPI_INT
#define IN &in, 1, MPI_INT

static void rewind_file(void) {
    MPI_File_sync(file), MPI_Barrier(WORLD), MPI_File_sync(file);
    MPI_File_seek(file, rank, MPI_SEEK_SET), MPI_File_seek_shared(file, 0, MPI_SEEK_SET);
}

static void transfers(void) {
    ROUND_TRIP(1, MPI_File_write(file, OUT, &status), MPI_File_read_at(file, rank, IN, &status));
    ROUND_TRIP(1, MPI_File_write_at(file, rank, OUT, &status), MPI_File_read(file, IN, &status));
    ROUND_TRIP(1, MPI_File_write_all(file, OUT, &status), MPI_File_read_at_all(file, rank, IN, &status));
    ROUND_TRIP(1, MPI_File_write_at_all(file, rank, OUT, &status), MPI_File_read_ordered(file, IN, &status));
    ROUND_TRIP(1, MPI_File_write_ordered(file, OUT, &status), MPI_File_read_all(file, IN, &status));
    ROUND_TRIP(1, MPI_File_iwrite(file, OUT, &request), MPI_File_iread_at(file, rank, IN, &request));
    ROUND_TRIP(1, MPI_File_iwrite_at(file, rank, OUT, &request), MPI_File_iread(file, IN, &request));
    ROUND_TRIP(1, MPI_File_iwrite_all(file, OUT, &request), MPI_File_iread_at_all(file, rank, IN, &request));
    ROUND_TRIP(1, MPI_File_iwrite_at_all(file, rank, OUT, &request), MPI_File_iread_all(file, IN, &request));
    ROUND_TRIP(0, MPI_File_write_shared(file, OUT, &status), MPI_File_iread_shared(file, IN, &request));
    ROUND_TRIP(0, MPI_File_iwrite_shared(file, OUT, &request), MPI_File_read_shared(file, IN, &status));
    ROUND_TRIP(1, MPI_File_write_all_begin(file, OUT); MPI_File_write_all_end(file, &out, &status),
               MPI_File_read_at_all_begin(file, rank, IN); MPI_File_read_at_all_end(file, &in, &status));
    ROUND_TRIP(1, MPI_File_write_at_all_begin(file, rank, OUT); MPI_File_write_at_all_end(file, &out, &status),
               MPI_File_read_ordered_begin(file, IN); MPI_File_read_ordered_end(file, &in, &status));
    ROUND_TRIP(1, MPI_File_write_ordered_begin(file, OUT); MPI_File_write_ordered_end(file, &out, &status),
               MPI_File_read_all_begin(file, IN); MPI_File_read_all_end(file, &in, &status));
}

/* A representation that stores the complement of each number. */
static int complement_in(void *memory, MPI_Datatype type, Count count, void *stored, MPI_Offset position, void *state) {
    for (int i = 0; i < count; i++) ((int *)memory)[position + i] = ~((int *)stored)[i];
    return type == MPI_INT && state == &file ? MPI_SUCCESS : MPI_ERR_TYPE;
}

static int four_bytes(MPI_Datatype type, MPI_Aint *extent, void *state) {
    *extent = 4;
    return type == MPI_INT && state == &file ? MPI_SUCCESS : MPI_ERR_TYPE;
}

static void properties(const char *name, int mode) {
    char representation[MPI_MAX_DATAREP_STRING];
    MPI_Info info = info_of("cb_buffer_size", "4096");
    MPI_Datatype etype, filetype;
    MPI_Offset bytes;
    MPI_Group group;
    Bytes extent;
    int value;
    MPI_File_set_info(file, info), MPI_Info_free(&info);
    MPI_File_get_info(file, &info), CHECK(says(info, "cb_buffer_size", "4096"));
    MPI_File_get_info(file, &info), CHECK(says(info, "mpi_memory_alloc_kinds", "mpi,system"));
    MPI_File_get_info(file, &info), CHECK(says(info, "filename", name));
    MPI_File_get_amode(file, &value), MPI_File_get_size(file, &bytes), CHECK(value == mode && bytes == 8 + 4 * size);
    MPI_File_set_atomicity(file, 1), MPI_File_get_atomicity(file, &value), CHECK(value);
    MPI_File_get_group(file, &group), CHECK(HOLDS(group, 0, 1, 2));
    MPI_File_get_view(file, &bytes, &etype, &filetype, representation);
    CHECK(bytes == 8 && etype == MPI_INT && filetype == MPI_INT && !strcmp(representation, "native"));

    MPI_Register_datarep("complement", complement_in, NULL, four_bytes, &file);
    MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "complement", MPI_INFO_NULL), MPI_File_get_type_extent(file, MPI_INT, &extent);
    MPI_File_read_at(file, 0, &value, 1, MPI_INT, MPI_STATUS_IGNORE);
    CHECK(extent == 4 && value == ~0);
}

static void files(void) {
    const char *name = "ufs:caf\xe9";
    int mode = MPI_MODE_CREATE | MPI_MODE_EXCL | MPI_MODE_RDWR;
    CHECK(!MPI_File_open(WORLD, name, mode, MPI_INFO_NULL, &file));
    MPI_File_set_errhandler(file, MPI_ERRORS_ARE_FATAL), MPI_File_set_view(file, 8, MPI_INT, MPI_INT, "native", MPI_INFO_NULL);
    transfers(), properties(name, mode);
    MPI_File_close(&file);
    if (rank == 0) CHECK(!MPI_File_delete("caf\xe9", MPI_INFO_NULL) && class_of(MPI_File_delete(name, MPI_INFO_NULL)) == MPI_ERR_NO_SUCH_FILE);
}
