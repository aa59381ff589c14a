/* A library that allocates around each fork, and like jemalloc leaves no gap between blocks: those of 1001 ints. */
#include <pthread.h>
#include <stdlib.h>

void *__libc_calloc(size_t, size_t), __libc_free(void *);

static int arena[2][1001], used;

void *calloc(size_t count, size_t size) {
    return count == 1001 && size == sizeof(int) && used < 2 ? arena[used++] : __libc_calloc(count, size);
}

void free(void *block) {
    if (block != arena[0] && block != arena[1]) __libc_free(block);
}

static void allocate(void) {
    void *volatile block = malloc(8);
    free(block);
}

__attribute__((constructor)) static void prepare(void) { pthread_atfork(allocate, allocate, allocate); }
