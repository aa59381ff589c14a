/* Plays Lustre: keeps the layout that a new file is given, and watches which of its targets each rank writes to.
 * Link it with -rdynamic, and name a file as lustre:PATH. */
#define _GNU_SOURCE
#include "check.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdint.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { STRIPE = 128 << 10, TARGETS = 4, BLOCK = 1000, BLOCKS = 700, START = 12345 };

/* struct lov_user_md_v1 */
static struct { uint32_t magic, pattern, object[4], stripe_size; uint16_t stripe_count, first_target; } layout;
static char layout_path[4096];
static int is_watching, targets_used;

int ioctl(int file, unsigned long request, ...) {
    void *argument;
    va_list rest;
    va_start(rest, request), argument = va_arg(rest, void *), va_end(rest);
    if (request != _IOW('f', 154, long)) return syscall(SYS_ioctl, file, request, argument);
    /* Without these flags Lustre would have given the file its directory's layout already. */
    CHECK(fcntl(file, F_GETFL) & O_ASYNC);
    int kept = open(layout_path, O_WRONLY | O_CREAT | O_EXCL, 0600);
    CHECK(write(kept, argument, sizeof layout) == sizeof layout);
    return close(kept);
}

ssize_t fgetxattr(int file, const char *name, void *value, size_t room) {
    int kept = open(layout_path, O_RDONLY);
    CHECK(!strcmp(name, "lustre.lov") && read(kept, &layout, sizeof layout) == sizeof layout);
    close(kept);
    memcpy(value, &layout, sizeof layout);
    return sizeof layout;
}

ssize_t pwrite64(int file, const void *bytes, size_t len, off_t at) {
    for (off_t stripe = at / STRIPE; is_watching && stripe * STRIPE < at + (off_t)len; stripe++) targets_used |= 1 << stripe % TARGETS;
    return syscall(SYS_pwrite64, file, bytes, len, at);
}

int main(int argc, char **argv) {
    start();
    sprintf(layout_path, "%s.layout", strchr(argv[1], ':') + 1);
    MPI_Info info;
    MPI_File file;
    MPI_Info_create(&info);
    MPI_Info_set(info, "striping_factor", "4"), MPI_Info_set(info, "striping_unit", "131072");
    CHECK(MPI_File_open(WORLD, argv[1], MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, info, &file) == MPI_SUCCESS);
    MPI_Info_free(&info);
    CHECK(layout.magic == 0x0bd10bd0 && layout.stripe_size == STRIPE && layout.stripe_count == TARGETS);

    char value[MPI_MAX_INFO_VAL + 1];
    int is_set;
    MPI_File_get_info(file, &info);
    MPI_Info_get(info, "striping_unit", MPI_MAX_INFO_VAL, value, &is_set);
    CHECK(is_set && atoi(value) == STRIPE);
    MPI_Info_free(&info);

    static char mine[BLOCKS * BLOCK], again[BLOCKS * BLOCK];
    for (int i = 0; i < BLOCKS * BLOCK; i++) mine[i] = i % 251 + rank;
    MPI_Datatype interleaved;
    MPI_Type_vector(BLOCKS, BLOCK, size * BLOCK, MPI_BYTE, &interleaved);
    MPI_Type_commit(&interleaved);
    MPI_File_set_view(file, START + rank * BLOCK, MPI_BYTE, interleaved, "native", MPI_INFO_NULL);
    is_watching = 1;
    MPI_File_write_at_all(file, 0, mine, sizeof mine, MPI_BYTE, MPI_STATUS_IGNORE);
    is_watching = 0;
    MPI_File_sync(file), MPI_Barrier(WORLD), MPI_File_sync(file);
    MPI_File_read_at(file, 0, again, sizeof again, MPI_BYTE, MPI_STATUS_IGNORE);
    CHECK(!memcmp(mine, again, sizeof mine));

    /* Each target has exactly one writer, which therefore keeps its lock. */
    for (int target = 0; target < TARGETS; target++) {
        int writers = targets_used >> target & 1;
        MPI_Allreduce(MPI_IN_PLACE, &writers, 1, MPI_INT, MPI_SUM, WORLD);
        CHECK(writers == 1);
    }
    MPI_Type_free(&interleaved);
    MPI_File_close(&file);
    if (rank == 0) unlink(layout_path);
    MPI_Finalize();
}
