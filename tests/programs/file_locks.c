/* Accesses beside the program's own locks and writes. The argument is the file's name. */
#define _GNU_SOURCE
#include "check.h"
#include <fcntl.h>
#include <unistd.h>

#ifndef CELLS
#define CELLS 3000
#endif
enum { HEADER = 64 };
static MPI_File file;
static int descriptor, data[CELLS];

static int lock(int command, int type, off_t start, off_t len) {
    struct flock range = {.l_type = type, .l_whence = SEEK_SET, .l_start = start, .l_len = len};
    CHECK(fcntl(descriptor, command, &range) == 0);
    return range.l_type;
}

/* Gives each rank one int in every size + 1 after the header. The last of them is a gap for all. */
static void interleave(void) {
    MPI_Datatype spaced;
    MPI_Type_create_resized(MPI_INT, 0, (size + 1) * sizeof(int), &spaced);
    MPI_Type_commit(&spaced);
    MPI_File_set_view(file, HEADER + rank * sizeof(int), MPI_INT, spaced, "native", MPI_INFO_NULL);
    MPI_Type_free(&spaced);
}

static off_t gap(int index) { return HEADER + (index * (size + 1) + size) * sizeof(int); }

static void write_and_read(int value) {
    MPI_Offset bytes;
    for (int way = 0; way < 3; way++, value++) {
        int count = way == 0 ? 1 : CELLS;
        for (int i = 0; i < count; i++) data[i] = value + i;
        (way == 2 ? MPI_File_write_at_all : MPI_File_write_at)(file, 0, data, count, MPI_INT, MPI_STATUS_IGNORE);
        memset(data, 0, sizeof data);
        (way == 1 ? MPI_File_read_at_all : MPI_File_read_at)(file, 0, data, count, MPI_INT, MPI_STATUS_IGNORE);
        for (int i = 0; i < count; i++) CHECK(data[i] == value + i);
    }
    MPI_File_get_size(file, &bytes);
    CHECK(bytes > HEADER);
}

/* While rank 0 locks a range, all ranks' accesses finish, and afterwards its lock is the only one. */
static void beside_a_lock(off_t start, off_t len) {
    if (rank == 0) lock(F_SETLK, F_WRLCK, start, len);
    MPI_Barrier(WORLD);
    write_and_read(start + rank);
    MPI_Barrier(WORLD);
    CHECK(lock(F_GETLK, F_WRLCK, rank ? start : 0, rank ? 1 : 0) == (rank ? F_WRLCK : F_UNLCK));
    MPI_Barrier(WORLD);
    lock(F_SETLK, F_UNLCK, 0, 0);
}

/* Rank 0 fills the gaps by itself, and takes no lock, while the others write around them. */
static void writes_to_the_gaps(void) {
    MPI_Barrier(WORLD);
    for (int i = 0; rank == 0 && i < CELLS; i++) CHECK(pwrite(descriptor, &(int){~i}, sizeof(int), gap(i)) == sizeof(int));
    for (int i = 0; rank > 0 && i < 100; i++) MPI_File_write_at(file, 0, data, CELLS, MPI_INT, MPI_STATUS_IGNORE);
    write_and_read(7);
    for (int i = 0, seen; i < CELLS; i++) CHECK(pread(descriptor, &seen, sizeof seen, gap(i)) == sizeof seen && seen == ~i);
}

/* Rank 1 waits for a lock that rank 0 keeps until rank 1 has received from it. */
static void progress_while_waiting(void) {
    MPI_Request request = MPI_REQUEST_NULL;
    if (rank == 0) lock(F_SETLK, F_WRLCK, 0, 0);
    if (rank == 1) MPI_Irecv(NULL, 0, MPI_INT, 0, 0, WORLD, &request);
    MPI_Barrier(WORLD);
    if (rank == 0) usleep(50000), MPI_Ssend(NULL, 0, MPI_INT, 1, 0, WORLD), lock(F_SETLK, F_UNLCK, 0, 0);
    if (rank == 1) MPI_File_write_at(file, 0, data, 1, MPI_INT, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Barrier(WORLD);
}

/* All ranks write the same cells, on both sides of a locked gap, and each reads back the values of one writer. */
static void atomic_around_a_lock(void) {
    MPI_Datatype spaced;
    MPI_Type_create_resized(MPI_INT, 0, (size + 1) * sizeof(int), &spaced);
    MPI_Type_commit(&spaced);
    MPI_File_set_view(file, HEADER, MPI_INT, spaced, "native", MPI_INFO_NULL);
    MPI_Type_free(&spaced);
    if (rank == 0) lock(F_SETLK, F_WRLCK, gap(CELLS / 2), sizeof(int));
    MPI_Barrier(WORLD);
    for (int round = 0; round < 20; round++) {
        for (int i = 0; i < CELLS; i++) data[i] = round * size + rank;
        MPI_File_write_at(file, 0, data, CELLS, MPI_INT, MPI_STATUS_IGNORE);
        MPI_File_read_at(file, 0, data, CELLS, MPI_INT, MPI_STATUS_IGNORE);
        for (int i = 0; i < CELLS; i++) CHECK(data[i] == data[0]);
    }
}

int main(int argc, char **argv) {
    start();
    CHECK(argc == 2);
    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
    MPI_File_open(WORLD, argv[1], MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file);
    descriptor = open(strchr(argv[1], '/'), O_RDWR);
    MPI_File_set_view(file, rank * sizeof data, MPI_INT, MPI_INT, "native", MPI_INFO_NULL);
    beside_a_lock(0, 0);
    interleave();
    beside_a_lock(0, 0);
    /* Plain writes are not coherent between NFS clients. */
    if (!getenv("SEPARATE_CLIENTS")) writes_to_the_gaps();

    MPI_File_set_atomicity(file, 1);
    beside_a_lock(0, HEADER);
    beside_a_lock(gap(5), sizeof(int));
    beside_a_lock(HEADER, sizeof(int));
    progress_while_waiting();
    atomic_around_a_lock();
    MPI_File_close(&file);
    return MPI_Finalize();
}
