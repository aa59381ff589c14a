/* GPU memory for the programs in other languages. */
#include "gpu.h"

void *device_array(const void *values, size_t len) {
    char *array = gpu_allocate(ON_DEVICE, len);
    return gpu_copy(array, values, len), array;
}

void fetch(void *values, const void *array, size_t len) { gpu_copy(values, array, len); }

void fail_once(void) { *stand_in("failures") = 1; }
