/* One window of longs, of any flavour, for the programs that try each in turn. */
#pragma once
#include "check.h"

enum { CELLS = 100000 };
enum Flavor { CREATE, ALLOCATE, DYNAMIC, SHARED, FLAVORS };

static MPI_Win win;
static enum Flavor flavor;
static long *cells;
static MPI_Aint bases[64];
static int next, previous;

static MPI_Aint cell(int owner, int index) { return flavor == DYNAMIC ? bases[owner] + index * sizeof(long) : index; }

static void open_window(void) {
    MPI_Aint bytes = CELLS * sizeof(long), base;
    next = (rank + 1) % size, previous = (rank + size - 1) % size;
    if (flavor == ALLOCATE) MPI_Win_allocate(bytes, sizeof(long), MPI_INFO_NULL, WORLD, &cells, &win);
    else if (flavor == SHARED) MPI_Win_allocate_shared(bytes, sizeof(long), MPI_INFO_NULL, WORLD, &cells, &win);
    else cells = malloc(bytes);
    if (flavor == CREATE) MPI_Win_create(cells, bytes, sizeof(long), MPI_INFO_NULL, WORLD, &win);
    if (flavor == DYNAMIC) MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win), MPI_Win_attach(win, cells, bytes);
    memset(cells, 0, bytes);
    MPI_Get_address(cells, &base);
    MPI_Allgather(&base, 1, MPI_AINT, bases, 1, MPI_AINT, WORLD);
}

static void close_window(void) {
    MPI_Win_free(&win);
    if (flavor == CREATE || flavor == DYNAMIC) free(cells);
}

static MPI_Group only(int member) {
    MPI_Group world, group;
    MPI_Win_get_group(win, &world);
    MPI_Group_incl(world, 1, &member, &group);
    MPI_Group_free(&world);
    return group;
}
