/* The stand-in as CUDA's driver. A thread has no context until it is given one. */
#define _GNU_SOURCE
#include <cuda.h>

#include "device.h"

struct CUctx_st {
    int device, references, flags;
};

static struct CUctx_st contexts[DEVICES] = {{0}, {1}};
static int is_initialized;
_Static_assert(RELAXED == (int)CU_STREAM_CAPTURE_MODE_RELAXED, "");
static _Thread_local CUcontext stack[4];
static _Thread_local int depth;

static int current(void) { return REQUIRE(stack[depth]), stack[depth]->device; }

CUresult cuInit(unsigned flags) { return is_initialized = 1, CUDA_SUCCESS; }
CUresult cuDeviceGetCount(int *count) { return *count = DEVICES, CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { return REQUIRE(ordinal >= 0 && ordinal < DEVICES), *device = ordinal, CUDA_SUCCESS; }
CUresult cuDevicePrimaryCtxRelease(CUdevice device) { LOCKED; return REQUIRE(--contexts[device].references > 0), CUDA_SUCCESS; }
CUresult cuDevicePrimaryCtxReset(CUdevice device) { return reset(device), CUDA_SUCCESS; }
CUresult cuCtxGetId(CUcontext context, unsigned long long *id) { return *id = lives[context->device] * DEVICES + context->device, CUDA_SUCCESS; }
CUresult cuCtxSetCurrent(CUcontext context) { return stack[depth] = context, CUDA_SUCCESS; }
CUresult cuCtxGetCurrent(CUcontext *context) { return *context = stack[depth], CUDA_SUCCESS; }
CUresult cuCtxPushCurrent(CUcontext context) { return REQUIRE(context && depth < 3), stack[++depth] = context, CUDA_SUCCESS; }
CUresult cuCtxPopCurrent(CUcontext *context) { return REQUIRE(depth), *context = stack[depth--], CUDA_SUCCESS; }
CUresult cuCtxGetFlags(unsigned *flags) { return *flags = contexts[current()].flags, CUDA_SUCCESS; }
CUresult cuCtxSetFlags(unsigned flags) { return contexts[current()].flags = flags, CUDA_SUCCESS; }
CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) { return exchange_capture_mode((int *)mode), CUDA_SUCCESS; }
CUresult cuCtxSynchronize(void) { return current(), CUDA_SUCCESS; }

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    LOCKED;
    return contexts[device].references++, *context = &contexts[device], CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *is_active) {
    return *flags = 0, *is_active = contexts[device].references > 0, CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **words) {
    return *words = error == CUDA_ERROR_ECC_UNCORRECTABLE ? "uncorrectable ECC error encountered" : "invalid argument", CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *start, size_t len) { return *start = (CUdeviceptr)allocate(PLAIN, current(), len), CUDA_SUCCESS; }
CUresult cuMemAllocAsync(CUdeviceptr *start, size_t len, CUstream stream) { return *start = (CUdeviceptr)allocate(POOLED, current(), len), CUDA_SUCCESS; }
CUresult cuMemAllocManaged(CUdeviceptr *start, size_t len, unsigned flags) { return *start = (CUdeviceptr)allocate(MANAGED, current(), len), CUDA_SUCCESS; }
CUresult cuMemHostAlloc(void **start, size_t len, unsigned flags) { return *start = allocate(PINNED, current(), len), CUDA_SUCCESS; }
CUresult cuMemFree(CUdeviceptr start) { return release((void *)start), CUDA_SUCCESS; }
CUresult cuMemFreeHost(void *start) { return release(start), CUDA_SUCCESS; }
CUresult cuMemHostRegister(void *start, size_t len, unsigned flags) { return pin(current(), start, len) ? CUDA_SUCCESS : CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED; }

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *names, void **values, CUdeviceptr address) {
    Allocation it;
    if (!is_initialized) return CUDA_ERROR_NOT_INITIALIZED;
    int is_known = describe((void *)address, &it);
    for (unsigned i = 0; i < count; i++) {
        switch (names[i]) {
        case CU_POINTER_ATTRIBUTE_CONTEXT: *(CUcontext *)values[i] = is_known && it.kind != POOLED ? &contexts[it.device] : NULL; break;
        case CU_POINTER_ATTRIBUTE_MEMORY_TYPE: *(unsigned *)values[i] = !is_known ? 0 : is_on_device(&it) ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST; break;
        case CU_POINTER_ATTRIBUTE_IS_MANAGED: *(unsigned *)values[i] = is_known && it.kind == MANAGED; break;
        case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: *(int *)values[i] = is_known ? it.device : -2; break;
        case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS: *(unsigned *)values[i] = 0; break;
        case CU_POINTER_ATTRIBUTE_BUFFER_ID: *(unsigned long long *)values[i] = is_known ? it.id : 0; break;
        default: REQUIRE(!"an attribute that it knows");
        }
    }
    return CUDA_SUCCESS;
}

CUresult cuPointerSetAttribute(const void *value, CUpointer_attribute name, CUdeviceptr address) {
    Allocation it;
    REQUIRE(name == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS && *(unsigned *)value == 1 && describe((void *)address, &it));
    return it.kind == POOLED ? CUDA_ERROR_NOT_SUPPORTED : CUDA_SUCCESS;
}

CUresult cuMemGetAddressRange(CUdeviceptr *start, size_t *len, CUdeviceptr address) {
    Allocation it;
    if (current(), !describe((void *)address, &it)) return CUDA_ERROR_NOT_FOUND;
    return *start = (CUdeviceptr)it.start, *len = it.len, CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    return REQUIRE(flags == CU_STREAM_NON_BLOCKING), *stream = (CUstream)new_stream(current()), CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) { return finish((Stream *)stream, current()) ? CUDA_SUCCESS : CUDA_ERROR_ECC_UNCORRECTABLE; }
CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t len) { return current(), copy_now(run((void *)to, (void *)from, len)), CUDA_SUCCESS; }

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t len, CUstream stream) {
    Allocation it;
    /* Or else the program's own copy to this memory might still be under way. */
    REQUIRE(!describe((void *)from, &it) || it.kind != POOLED || contexts[it.device].flags & CU_CTX_SYNC_MEMOPS);
    return start_copy((Stream *)stream, current(), run((void *)to, (void *)from, len)) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemcpy3DAsync(const CUDA_MEMCPY3D *c, CUstream stream) {
    REQUIRE(c->srcMemoryType == CU_MEMORYTYPE_UNIFIED && c->dstMemoryType == CU_MEMORYTYPE_UNIFIED && !c->reserved0 && !c->reserved1);
    REQUIRE(!(c->srcXInBytes | c->srcY | c->srcZ | c->srcLOD | c->dstXInBytes | c->dstY | c->dstZ | c->dstLOD));
    Side to = {(char *)c->dstDevice, c->dstPitch, c->dstHeight}, from = {(char *)c->srcDevice, c->srcPitch, c->srcHeight};
    return start_copy((Stream *)stream, current(), (Copy){to, from, c->WidthInBytes, c->Height, c->Depth}) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr start) {
    return current(), export((void *)start, handle) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *start, CUipcMemHandle handle, unsigned flags) {
    REQUIRE(flags == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    return (*start = (CUdeviceptr)import(current(), &handle)) ? CUDA_SUCCESS : CUDA_ERROR_ALREADY_MAPPED;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr start) { return current(), release((void *)start), CUDA_SUCCESS; }
