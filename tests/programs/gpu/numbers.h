/* Arrays of numbered integers on the GPU. */
#pragma once
#include "check.h"
#include "gpu.h"

/* first, first + step, ... */
static inline int *numbered(GpuMemory memory, int count, int first, int step) {
    int *values = malloc(count * sizeof(int)), *array = (int *)gpu_allocate(memory, count * sizeof(int));
    for (int i = 0; i < count; i++) values[i] = first + i * step;
    gpu_copy(array, values, count * sizeof(int)), free(values);
    return array;
}

static inline int *fetched(const int *array, int count) {
    int *values = malloc(count * sizeof(int));
    return gpu_copy(values, array, count * sizeof(int)), values;
}

static inline int is_numbered(const int *array, int count, int first, int step) {
    int *values = fetched(array, count), i = 0;
    while (i < count && values[i] == first + i * step) i++;
    return free(values), i == count;
}

/* Sends to the next rank, and receives from the one before. */
static inline void pass_on(const void *out, int count, MPI_Datatype type, void *in, int room, MPI_Datatype room_type) {
    MPI_Sendrecv(out, count, type, (rank + 1) % size, 0, in, room, room_type, (rank + size - 1) % size, 0, WORLD, MPI_STATUS_IGNORE);
}

static inline int previous(void) { return (rank + size - 1) % size; }
