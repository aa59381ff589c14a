#pragma once
#include "check.h"
#include "counts.h"

#define SELF MPI_COMM_SELF
#define SAME(array, ...) (!memcmp(array, (__typeof__((array)[0])[]){__VA_ARGS__}, sizeof((__typeof__((array)[0])[]){__VA_ARGS__})))

static int next, previous;

static void await(MPI_Request *request) { MPI_Wait(request, MPI_STATUS_IGNORE); }

static int count_of(const MPI_Status *status, MPI_Datatype type) {
    Count count;
    MPI_Get_count(status, type, &count);
    return count;
}

static MPI_Info info_of(const char *key, const char *value) {
    MPI_Info info;
    MPI_Info_create(&info), MPI_Info_set(info, key, value);
    return info;
}

/* Whether a key has this value, or with NULL none. Frees the object. */
static int says(MPI_Info info, const char *key, const char *expected) {
    char value[200];
    int found;
    MPI_Info_get(info, key, sizeof value - 1, value, &found);
    MPI_Info_free(&info);
    return expected ? found && !strcmp(value, expected) : !found;
}
