/* A GPU for the test programs, through the library that GPU_DRIVER names: a real driver or a stand-in. Like CUDA's runtime, this
 * loads it at the first use. */
#pragma once
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef enum { ON_DEVICE, IN_POOL, MANAGED, PINNED, GPU_MEMORIES } GpuMemory;

static void *gpu_library, *gpu_context;
static int gpu_is_hip, gpu_ordinal;

static inline void *gpu_symbol(const char *name) {
    void *symbol = dlsym(gpu_library, name);
    if (!symbol) fprintf(stderr, "%s\n", dlerror()), exit(1);
    return symbol;
}

/* Every argument is an integer or an address, so one type of function serves for all. */
static inline void gpu_call(const char *name, const size_t arguments[4]) {
    int status = ((int (*)(size_t, size_t, size_t, size_t))gpu_symbol(name))(arguments[0], arguments[1], arguments[2], arguments[3]);
    if (status) fprintf(stderr, "%s has failed with %d\n", name, status), exit(1);
}

#define GPU_CALL(cuda, hip, ...) gpu_call(gpu_is_hip ? hip : cuda, (size_t[4]){__VA_ARGS__})

static inline void gpu_load(void) {
    const char *name = getenv("GPU_DRIVER"), *local_rank = getenv("OMPI_COMM_WORLD_LOCAL_RANK");
    int count, device = 0;
    if (!(gpu_library = dlopen(name, RTLD_NOW))) fprintf(stderr, "%s\n", dlerror()), exit(1);
    if (!(gpu_is_hip = !!strstr(name, "amdhip"))) gpu_call("cuInit", (size_t[4]){0});
    GPU_CALL("cuDeviceGetCount", "hipGetDeviceCount", (size_t)&count);
    gpu_ordinal = (local_rank ? atoi(local_rank) : 0) % count;
    if (gpu_is_hip) return;
    gpu_call("cuDeviceGet", (size_t[4]){(size_t)&device, gpu_ordinal});
    gpu_call("cuDevicePrimaryCtxRetain", (size_t[4]){(size_t)&gpu_context, device});
}

/* Gives this thread the rank's device. */
static inline void gpu_use(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, gpu_load);
    GPU_CALL("cuCtxSetCurrent", "hipSetDevice", gpu_is_hip ? (size_t)gpu_ordinal : (size_t)gpu_context);
}

static inline void gpu_synchronize(void) { GPU_CALL("cuCtxSynchronize", "hipDeviceSynchronize", 0); }

static inline char *gpu_allocate(GpuMemory memory, size_t len) {
    char *start;
    gpu_use();
    if (memory == ON_DEVICE) GPU_CALL("cuMemAlloc_v2", "hipMalloc", (size_t)&start, len);
    if (memory == IN_POOL) GPU_CALL("cuMemAllocAsync", "hipMallocAsync", (size_t)&start, len), gpu_synchronize();
    if (memory == MANAGED) GPU_CALL("cuMemAllocManaged", "hipMallocManaged", (size_t)&start, len, 1);
    if (memory == PINNED) GPU_CALL("cuMemHostAlloc", "hipHostMalloc", (size_t)&start, len);
    return start;
}

static inline void gpu_free(GpuMemory memory, void *start) {
    if (memory == PINNED) GPU_CALL("cuMemFreeHost", "hipHostFree", (size_t)start);
    else GPU_CALL("cuMemFree_v2", "hipFree", (size_t)start);
}

/* Between any two kinds of memory. */
static inline void gpu_copy(void *to, const void *from, size_t len) {
    enum { BY_ADDRESS = 4 };
    gpu_use();
    GPU_CALL("cuMemcpy", "hipMemcpy", (size_t)to, (size_t)from, len, BY_ADDRESS), gpu_synchronize();
}

/* One of the stand-in's variables. A real driver has none. */
static inline long *stand_in(const char *name) {
    char symbol[64];
    sprintf(symbol, "stand_in_%s", name);
    return dlsym(gpu_library, symbol);
}
