/* Random views of one file, each held to a plain array that every rank keeps. The argument is the file's name. */
#include "check.h"

enum { CELLS = 6000, NOBODY = -1 };
#ifndef ROUNDS
#define ROUNDS 48
#endif
static int model[CELLS], owner[CELLS];

/* The same numbers on every rank. */
static int draw(int bound) {
    static unsigned long long state = 1;
    return ((state = state * 6364136223846793005ULL + 1) >> 33) % bound;
}

/* Deals the cells out in runs, evenly or not, and lists this rank's. */
static int deal(int *mine) {
    int longest = 1 << draw(11), even = draw(2), gaps = draw(2), count = 0;
    for (int cell = 0, turn = 0; cell < CELLS; turn++) {
        int who = (even ? turn % (size + gaps) : draw(size + gaps)) - gaps;
        for (int left = even ? longest : 1 + draw(longest); left > 0 && cell < CELLS; left--, cell++)
            if ((owner[cell] = who) == rank) mine[count++] = cell;
    }
    return count;
}

static void one_round(MPI_File file, int round) {
    static int mine[CELLS], data[2 * CELLS];
    int count = deal(mine), step = 1 + draw(2), got;
    MPI_Datatype view, memory;
    MPI_Type_create_indexed_block(count, 1, mine, MPI_INT, &view);
    MPI_Type_create_resized(MPI_INT, 0, step * sizeof(int), &memory);
    MPI_Type_commit(&view);
    MPI_Type_commit(&memory);
    MPI_Info hints;
    MPI_Info_create(&hints);
    MPI_Info_set(hints, "cb_buffer_size", (const char *[]){"250", "4096", "1000000"}[draw(3)]);
    MPI_Info_set(hints, "cb_nodes", (const char *[]){"1", "2", "99"}[draw(3)]);
    MPI_File_set_view(file, 0, MPI_INT, view, "native", hints);
    MPI_File_set_atomicity(file, draw(6) == 0);

    for (int cell = 0; cell < CELLS; cell++)
        if (owner[cell] != NOBODY) model[cell] = round * CELLS + cell;
    for (int i = 0; i < count; i++) data[i * step] = model[mine[i]];
    int half = count / 2;
    MPI_Request requests[2];
    if (round % 3 == 0) MPI_File_write(file, data, count, memory, MPI_STATUS_IGNORE);
    else if (round % 3 == 1) MPI_File_write_all(file, data, count, memory, MPI_STATUS_IGNORE);
    else {
        MPI_File_iwrite_all(file, data, half, memory, &requests[0]);
        MPI_File_iwrite_all(file, data + half * step, count - half, memory, &requests[1]);
        MPI_Wait(&requests[rank % 2], MPI_STATUS_IGNORE);
        MPI_Wait(&requests[1 - rank % 2], MPI_STATUS_IGNORE);
    }

    MPI_Status status;
    memset(data, 0, sizeof data);
    if (draw(3) == 0) MPI_File_read_at(file, 0, data, count, memory, &status);
    else {
        MPI_File_read_at_all_begin(file, 0, data, count, memory);
        MPI_File_read_at_all_end(file, data, &status);
    }
    MPI_Get_count(&status, memory, &got);
    CHECK(got == count);
    for (int i = 0; i < 2 * CELLS; i++) CHECK(data[i] == (i % step || i / step >= count ? 0 : model[mine[i / step]]));

    MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "native", MPI_INFO_NULL);
    MPI_File_read_all(file, data, CELLS, MPI_INT, MPI_STATUS_IGNORE);
    CHECK(memcmp(data, model, sizeof model) == 0);
    MPI_Type_free(&view);
    MPI_Type_free(&memory);
    MPI_Info_free(&hints);
}

/* Ranks that write the same bytes must not be taken to have filled the gaps between them. */
static void overlapping_writers(MPI_File file) {
    static int data[CELLS];
    MPI_Datatype sparse;
    MPI_Type_vector(CELLS / size, 1, size, MPI_INT, &sparse);
    MPI_Type_commit(&sparse);
    MPI_File_set_atomicity(file, 0);
    MPI_File_set_view(file, 0, MPI_INT, sparse, "native", MPI_INFO_NULL);
    MPI_File_write_all(file, data, CELLS / size, MPI_INT, MPI_STATUS_IGNORE);
    MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "native", MPI_INFO_NULL);
    MPI_File_read(file, data, CELLS, MPI_INT, MPI_STATUS_IGNORE);
    for (int cell = 0; cell < CELLS / size * size; cell++) CHECK(data[cell] == (cell % size ? model[cell] : 0));
}

/* Through separate opens, rank 0 writes single cells while the others write around them. */
static void separate_opens(const char *name) {
    static int data[CELLS];
    MPI_File own;
    MPI_Datatype spaced;
    MPI_Type_create_resized(MPI_INT, 0, size * sizeof(int), &spaced);
    MPI_Type_commit(&spaced);
    MPI_File_open(MPI_COMM_SELF, name, MPI_MODE_RDWR, MPI_INFO_NULL, &own);
    MPI_File_set_view(own, rank * sizeof(int), MPI_INT, spaced, "native", MPI_INFO_NULL);
    for (int i = 0; i < CELLS / size; i++) data[i] = -1 - rank;
    MPI_Barrier(WORLD);
    if (rank == 0)
        for (int i = 0; i < CELLS / size; i++) MPI_File_write(own, data, 1, MPI_INT, MPI_STATUS_IGNORE);
    else
        for (int i = 0; i < 20; i++) MPI_File_write_at(own, 0, data, CELLS / size, MPI_INT, MPI_STATUS_IGNORE);
    MPI_Barrier(WORLD);
    MPI_File_set_view(own, 0, MPI_INT, MPI_INT, "native", MPI_INFO_NULL);
    MPI_File_read(own, data, CELLS, MPI_INT, MPI_STATUS_IGNORE);
    for (int cell = 0; cell < CELLS / size * size; cell++) CHECK(data[cell] == -1 - cell % size);
    MPI_File_close(&own);
}

int main(int argc, char **argv) {
    start();
    CHECK(argc == 2);
    MPI_File file;
    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
    MPI_File_open(WORLD, argv[1], MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file);
    MPI_File_preallocate(file, sizeof model);
    for (int round = 1; round <= ROUNDS; round++) one_round(file, round);
    overlapping_writers(file);
    separate_opens(argv[1]);
    MPI_File_close(&file);
    return MPI_Finalize();
}
