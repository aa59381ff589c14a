/* A floating-point sum has the same bits on every rank, whatever the count, the call and its form. With the argument
 * "ranks" they must be those of the aligned binary tree of ranks, and a scan's must not depend on the count either.
 * Prints a digest of the scan's. */
#include "check.h"

#include <math.h>
#include <stdint.h>

#define EACH(i, n) for (long i = 0; i < (n); i++)
/* Operands repeat, so that each sum is worked out in every chunk and slice. */
enum { PERIOD = 61, LONGEST = 70001 };
static double out[LONGEST], in[LONGEST], sums[PERIOD], prefixes[PERIOD];

/* Magnitudes differ so widely that almost any other order gives other bits. */
static double operand(int owner, long i) {
    uint64_t x = (owner * PERIOD + i % PERIOD + 1) * 0x9e3779b97f4a7c15;
    x = (x ^ x >> 31) * 0xbf58476d1ce4e5b9;
    return ldexp((double)(int64_t)x, (int)(x >> 20 & 7));
}

static double aligned_tree(int first, int width, long i) {
    if (width == 1) return operand(first, i);
    double left = aligned_tree(first, width / 2, i);
    return first + width / 2 < size ? left + aligned_tree(first + width / 2, width / 2, i) : left;
}

static void expect(const double *expected, long first, long count) {
    EACH(i, count) CHECK(in[i] == expected[(first + i) % PERIOD]);
    memset(in, 0, count * sizeof *in);
}

int main(int argc, char **argv) {
    start();
    const int is_by_ranks = argc > 1 && !strcmp(argv[1], "ranks"), counts[] = {1, 12, 100, 1000, 5000, LONGEST};
    int is_order_visible = 0;
    MPI_Request request;
    EACH(i, LONGEST) out[i] = i < PERIOD ? operand(rank, i) : out[i - PERIOD];
    MPI_Reduce(out, sums, PERIOD, MPI_DOUBLE, MPI_SUM, 0, WORLD);
    MPI_Bcast(sums, PERIOD, MPI_DOUBLE, 0, WORLD);
    MPI_Scan(out, prefixes, PERIOD, MPI_DOUBLE, MPI_SUM, WORLD);
    EACH(i, PERIOD) {
        double backwards = 0;
        EACH(owner, size) backwards += operand(size - 1 - owner, i);
        is_order_visible |= backwards != sums[i];
        CHECK(fabs(backwards - sums[i]) < ldexp(size, 24));
        CHECK(!is_by_ranks || sums[i] == aligned_tree(0, 1024, i));
    }
    CHECK(is_order_visible);

    EACH(step, sizeof counts / sizeof *counts) {
        const int n = counts[step], root = (2 * step + 1) % size, block = n / size;
        MPI_Allreduce(out, in, n, MPI_DOUBLE, MPI_SUM, WORLD);
        expect(sums, 0, n);
        memcpy(in, out, n * sizeof *in);
        MPI_Iallreduce(MPI_IN_PLACE, in, n, MPI_DOUBLE, MPI_SUM, WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        expect(sums, 0, n);
        MPI_Allreduce_init(out, in, n, MPI_DOUBLE, MPI_SUM, WORLD, MPI_INFO_NULL, &request);
        MPI_Start(&request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        MPI_Request_free(&request);
        expect(sums, 0, n);
        MPI_Reduce(out, in, n, MPI_DOUBLE, MPI_SUM, root, WORLD);
        expect(sums, 0, rank == root ? n : 0);
        MPI_Reduce_scatter_block(out, in, block, MPI_DOUBLE, MPI_SUM, WORLD);
        expect(sums, (long)rank * block, block);
        if (!is_by_ranks) continue;
        MPI_Scan(out, in, n, MPI_DOUBLE, MPI_SUM, WORLD);
        expect(prefixes, 0, n);
    }
    uint64_t digest = 0, bits;
    EACH(i, PERIOD) memcpy(&bits, &prefixes[i], sizeof bits), digest = digest * 1000003 + bits;
    MPI_Allreduce(MPI_IN_PLACE, &digest, 1, MPI_UINT64_T, MPI_SUM, WORLD);
    if (rank == 0) printf("%016llx\n", (unsigned long long)digest);
    return MPI_Finalize();
}
