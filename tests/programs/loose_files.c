/* Calls on files that Open MPI or MPICH lets pass. The first argument is the file's name. With a second, each call must
 * be refused instead. */
#include "check.h"
#include <unistd.h>

static const char *name;
static int is_strict;
static MPI_File file;

#define TOLERATED(call, class) CHECK_CLASS(call, is_strict ? class : MPI_SUCCESS)

static int open_as(int mode) { return MPI_File_open(WORLD, name, mode, MPI_INFO_NULL, &file); }

/* Closes the file, which must hold this text unless the writes were refused. */
static void close_holding(const char *text) {
    char seen[64] = "";
    MPI_File_close(&file);
    FILE *stream = fopen(name, "r");
    CHECK(is_strict || (fread(seen, 1, sizeof seen - 1, stream) == strlen(text) && !strcmp(seen, text)));
    fclose(stream);
    MPI_Barrier(WORLD);
    if (rank == 0) unlink(name);
}

/* The pointers count bytes, so that the next write does not land on the last. */
static void parts_of_etypes(void) {
    MPI_Offset position;
    open_as(MPI_MODE_CREATE | MPI_MODE_RDWR);
    TOLERATED(MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "NATIVE", MPI_INFO_NULL), MPI_ERR_UNSUPPORTED_DATAREP);
    MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "native", MPI_INFO_NULL);
    TOLERATED(MPI_File_write_ordered(file, "xyz" + rank, 1, MPI_CHAR, MPI_STATUS_IGNORE), MPI_ERR_TYPE);
    if (rank == 0) TOLERATED(MPI_File_write_shared(file, "-", 1, MPI_CHAR, MPI_STATUS_IGNORE), MPI_ERR_TYPE);
    MPI_File_seek(file, 1, MPI_SEEK_SET);
    TOLERATED(MPI_File_write(file, "abcdef", 6, MPI_CHAR, MPI_STATUS_IGNORE), MPI_ERR_TYPE);
    TOLERATED(MPI_File_write_all(file, "ghi", 3, MPI_CHAR, MPI_STATUS_IGNORE), MPI_ERR_TYPE);
    MPI_File_get_position(file, &position);
    CHECK(position == (is_strict ? 1 : 3));
    close_holding("xyz-abcdefghi");
}

static void sequential(void) {
    open_as(MPI_MODE_CREATE | MPI_MODE_WRONLY | MPI_MODE_SEQUENTIAL);
    TOLERATED(MPI_File_set_size(file, 3), MPI_ERR_UNSUPPORTED_OPERATION);
    TOLERATED(MPI_File_seek(file, rank, MPI_SEEK_SET), MPI_ERR_UNSUPPORTED_OPERATION);
    TOLERATED(MPI_File_write(file, "xyz" + rank, 1, MPI_CHAR, MPI_STATUS_IGNORE), MPI_ERR_UNSUPPORTED_OPERATION);
    close_holding("xyz");
}

/* Rank 0 creates the file, and the last rank only reads. It must not write for the others. */
static void modes_differ(void) {
    static char text[100000];
    int is_reader = rank == size - 1;
    TOLERATED(open_as(is_reader ? MPI_MODE_RDONLY : MPI_MODE_RDWR | (rank ? 0 : MPI_MODE_CREATE | MPI_MODE_DELETE_ON_CLOSE)), MPI_ERR_NOT_SAME);
    if (is_strict) return;
    MPI_Datatype spaced;
    MPI_Type_create_resized(MPI_CHAR, 0, 2, &spaced);
    MPI_Type_commit(&spaced);
    MPI_File_set_view(file, rank, MPI_CHAR, is_reader ? MPI_CHAR : spaced, "native", MPI_INFO_NULL);
    MPI_Type_free(&spaced);
    memset(text, 'a' + rank, sizeof text);
    CHECK(MPI_File_write_all(file, text, is_reader ? 0 : sizeof text, MPI_CHAR, MPI_STATUS_IGNORE) == MPI_SUCCESS);
    MPI_Barrier(WORLD);
    if (is_reader) MPI_File_read_at(file, sizeof text - 2, text, sizeof text, MPI_CHAR, MPI_STATUS_IGNORE);
    for (int i = 0; is_reader && i < (int)sizeof text; i++) CHECK(text[i] == "ab"[i % 2]);
    CHECK_CLASS(MPI_File_set_size(file, 0), MPI_ERR_READ_ONLY);
    MPI_File_close(&file);
    CHECK(access(name, F_OK) != 0);
}

static void harmless(void) {
    open_as(MPI_MODE_CREATE | MPI_MODE_WRONLY | MPI_MODE_DELETE_ON_CLOSE);
    TOLERATED(MPI_File_set_atomicity(file, rank == 0), MPI_ERR_NOT_SAME);
    TOLERATED(MPI_File_read(file, NULL, 0, MPI_CHAR, MPI_STATUS_IGNORE), MPI_ERR_ACCESS);
    TOLERATED(MPI_File_write_at_all(file, -1, NULL, 0, MPI_CHAR, MPI_STATUS_IGNORE), MPI_ERR_ARG);
    MPI_File_write_all_begin(file, "a", 1, MPI_CHAR);
    TOLERATED(MPI_File_read_all_end(file, NULL, MPI_STATUS_IGNORE), MPI_ERR_IO);
    if (rank == 0) unlink(name);
    TOLERATED(MPI_File_close(&file), MPI_ERR_NO_SUCH_FILE);
}

/* Programs count on these calls to wait for every rank. */
static void constructors_synchronise(void) {
    char mark[4096];
    MPI_Win win;
    for (int step = 0; step < 4; step++) {
        snprintf(mark, sizeof mark, "%s.%d", name, step);
        if (rank == step % size) usleep(20000), fclose(fopen(mark, "w"));
        if (step == 0) open_as(MPI_MODE_CREATE | MPI_MODE_WRONLY);
        if (step == 1) MPI_File_close(&file);
        if (step == 2) MPI_Win_create(NULL, 0, 1, MPI_INFO_NULL, WORLD, &win);
        if (step == 3) MPI_Win_free(&win);
        CHECK(access(mark, F_OK) == 0);
        MPI_Barrier(WORLD);
        if (rank == 0) unlink(mark);
    }
    if (rank == 0) unlink(name);
}

int main(int argc, char **argv) {
    start();
    CHECK(size == 3);
    name = argv[1], is_strict = argc > 2;
    parts_of_etypes();
    sequential();
    modes_differ();
    harmless();
    constructors_synchronise();
    return MPI_Finalize();
}
