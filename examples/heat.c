/* Heat spreads through a square plate whose edges are held at zero.
 *
 * Each rank owns a tile, and swaps its borders with four neighbours at every step. The plate starts as a product of
 * sines, which each step only scales by a known factor, so the answer can be checked at every point.
 *
 *     mpicc -O2 heat.c -o heat -lm && mpirun -n 4 ./heat [POINTS [STEPS]]
 */
#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#define RATE 0.2 /* stable below 1/4 */

typedef struct {
    MPI_Comm grid;
    int first[2], count[2];  /* the tile's place in the plate: rows, then columns */
    int before[2], after[2]; /* the neighbours in each direction */
    MPI_Datatype border[2];  /* a row, a column */
} Tile;

/* A tile is stored with a ring of its neighbours' points around it. */
static int at(const Tile *tile, int row, int column) { return row * (tile->count[1] + 2) + column; }

static Tile make_tile(int points) {
    Tile tile;
    int ranks, shape[2] = {0, 0}, periodic[2] = {0, 0}, place[2];
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_Dims_create(ranks, 2, shape);
    if (points < shape[0]) {
        fprintf(stderr, "heat: %d ranks need at least %d points a side\n", ranks, shape[0]);
        MPI_Abort(MPI_COMM_WORLD, 2);
    }
    MPI_Cart_create(MPI_COMM_WORLD, 2, shape, periodic, 0, &tile.grid);
    MPI_Cart_get(tile.grid, 2, shape, periodic, place);
    for (int d = 0; d < 2; d++) {
        tile.first[d] = place[d] * points / shape[d];
        tile.count[d] = (place[d] + 1) * points / shape[d] - tile.first[d];
        MPI_Cart_shift(tile.grid, d, 1, &tile.before[d], &tile.after[d]);
    }
    MPI_Type_contiguous(tile.count[1], MPI_DOUBLE, &tile.border[0]);
    MPI_Type_vector(tile.count[0], 1, tile.count[1] + 2, MPI_DOUBLE, &tile.border[1]);
    for (int d = 0; d < 2; d++) MPI_Type_commit(&tile.border[d]);
    return tile;
}

static void swap_borders(const Tile *tile, double *heat) {
    MPI_Request requests[8], *next = requests;
    MPI_Status statuses[8];
    for (int d = 0; d < 2; d++) {
        int stride = d == 0 ? at(tile, 1, 0) : 1;
        double *first = heat + at(tile, 1, 1), *last = first + (tile->count[d] - 1) * stride;
        MPI_Irecv(first - stride, 1, tile->border[d], tile->before[d], 0, tile->grid, next++);
        MPI_Irecv(last + stride, 1, tile->border[d], tile->after[d], 0, tile->grid, next++);
        MPI_Isend(first, 1, tile->border[d], tile->before[d], 0, tile->grid, next++);
        MPI_Isend(last, 1, tile->border[d], tile->after[d], 0, tile->grid, next++);
    }
    MPI_Waitall(8, requests, statuses);
}

static void diffuse(const Tile *tile, const double *old, double *new) {
    int down = at(tile, 1, 0);
    for (int row = 1; row <= tile->count[0]; row++)
        for (int i = at(tile, row, 1); i <= at(tile, row, tile->count[1]); i++)
            new[i] = old[i] + RATE * (old[i - down] + old[i + down] + old[i - 1] + old[i + 1] - 4 * old[i]);
}

static double exact(const Tile *tile, int points, int step, int row, int column) {
    double angle = acos(-1) / (points + 1), decay = 1 - 4 * RATE * (1 - cos(angle));
    return pow(decay, step) * sin((tile->first[0] + row) * angle) * sin((tile->first[1] + column) * angle);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    int points = argc > 1 ? atoi(argv[1]) : 400, steps = argc > 2 ? atoi(argv[2]) : 4000;
    Tile tile = make_tile(points);
    size_t cells = at(&tile, tile.count[0] + 2, 0);
    double *heat = calloc(cells, sizeof *heat), *spare = calloc(cells, sizeof *spare);
    for (int row = 1; row <= tile.count[0]; row++)
        for (int column = 1; column <= tile.count[1]; column++)
            heat[at(&tile, row, column)] = exact(&tile, points, 0, row, column);

    double start = MPI_Wtime();
    for (int step = 0; step < steps; step++) {
        swap_borders(&tile, heat);
        diffuse(&tile, heat, spare);
        double *old = heat;
        heat = spare, spare = old;
    }
    double seconds = MPI_Wtime() - start, error = 0;
    for (int row = 1; row <= tile.count[0]; row++)
        for (int column = 1; column <= tile.count[1]; column++)
            error += fabs(heat[at(&tile, row, column)] - exact(&tile, points, steps, row, column));
    MPI_Allreduce(MPI_IN_PLACE, &error, 1, MPI_DOUBLE, MPI_SUM, tile.grid);
    error /= (double)points * points;

    int rank, ranks, length, right = error < 1e-11;
    char library[MPI_MAX_LIBRARY_VERSION_STRING];
    MPI_Comm_rank(tile.grid, &rank);
    MPI_Comm_size(tile.grid, &ranks);
    MPI_Get_library_version(library, &length);
    if (rank == 0)
        printf("%s\n%d steps on %d x %d points, %d ranks: %.3f s\nmean error %.1e: %s\n", library, steps, points, points,
               ranks, seconds, error, right ? "correct" : "WRONG");

    free(heat), free(spare);
    for (int d = 0; d < 2; d++) MPI_Type_free(&tile.border[d]);
    MPI_Comm_free(&tile.grid);
    MPI_Finalize();
    return !right;
}
