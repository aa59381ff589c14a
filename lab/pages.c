/* Prints on which NUMA node most of the shared pages lie that one transfer is the first to touch.
 *
 *   pages messages|broadcast FROM TO BYTES
 *
 * The sender writes before any other rank reads, so without placement the pages would all lie on its node. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { NODES = 2, TOTAL = 400 << 10 };

/* Adds this process's pages of Ferry's shared memory on each node, times `sign`. */
static void count(long pages[NODES], int sign) {
    char line[512], label[8];
    FILE *maps = fopen("/proc/self/numa_maps", "r");
    while (fgets(line, sizeof line, maps))
        for (int node = 0; node < NODES && strstr(line, "memfd:ferry"); node++) {
            const char *found = strstr(line, (snprintf(label, sizeof label, " N%d=", node), label));
            pages[node] += found ? sign * atol(found + strlen(label)) : 0;
        }
    fclose(maps);
}

int main(int argc, char **argv) {
    static char data[TOTAL];
    int rank, from = atoi(argv[2]), to = atoi(argv[3]), bytes = atoi(argv[4]);
    int is_broadcast = strcmp(argv[1], "broadcast") == 0;
    long pages[NODES] = {0};
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    /* Enough short messages to give the pair a channel. */
    for (int i = 0; i < 100 && (rank == from || rank == to); i++)
        MPI_Sendrecv_replace(data, 1, MPI_BYTE, from + to - rank, 0, from + to - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (rank != from) sleep(2);
    count(pages, -1);
    for (int offset = 0; offset + bytes <= TOTAL; offset += bytes)
        if (is_broadcast) MPI_Bcast(data + offset, bytes, MPI_BYTE, from, MPI_COMM_WORLD);
        else if (rank == from) MPI_Send(data + offset, bytes, MPI_BYTE, to, 1, MPI_COMM_WORLD);
        else if (rank == to) MPI_Recv(data + offset, bytes, MPI_BYTE, from, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    count(pages, 1);
    int most = pages[1] > pages[0];
    if (rank == from && pages[most] > 4 * pages[!most] && pages[most] > 10) printf("node %d\n", most);
    else if (rank == from) printf("%ld pages on node 0 and %ld on node 1\n", pages[0], pages[1]);
    return MPI_Finalize();
}
