/* The stand-in as HIP's runtime. Like that, it keeps a thread's last error until that is asked for. */
#define _GNU_SOURCE
#define __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>
#include <hsa/hsa.h>

#include "device.h"

static int has_started;
static _Thread_local int current;
static _Thread_local hipError_t last_error;

static hipError_t unless(int has_worked, hipError_t error) { return has_worked ? hipSuccess : (last_error = error); }

hsa_status_t hsa_system_get_info(hsa_system_info_t name, void *value) {
    return REQUIRE(name == HSA_SYSTEM_INFO_VERSION_MAJOR), has_started ? HSA_STATUS_SUCCESS : HSA_STATUS_ERROR_NOT_INITIALIZED;
}

/* The real one would start here, before the program has chosen its devices. */
hipError_t hipPeekAtLastError(void) { return REQUIRE(has_started), last_error; }
hipError_t hipThreadExchangeStreamCaptureMode(hipStreamCaptureMode *mode) { return exchange_capture_mode((int *)mode), hipSuccess; }
hipError_t hipGetLastError(void) { hipError_t error = last_error; return last_error = hipSuccess, error; }
const char *hipGetErrorString(hipError_t error) { return error == hipErrorECCNotCorrectable ? "uncorrectable ECC error encountered" : "invalid argument"; }
hipError_t hipGetDeviceCount(int *count) { return has_started = 1, *count = DEVICES, hipSuccess; }
hipError_t hipGetDevice(int *device) { return *device = current, hipSuccess; }
hipError_t hipSetDevice(int device) { return REQUIRE(device >= 0 && device < DEVICES), current = device, hipSuccess; }
hipError_t hipDeviceSynchronize(void) { return hipSuccess; }
hipError_t hipDeviceReset(void) { return reset(current), hipSuccess; }

hipError_t hipMalloc(void **start, size_t len) { return *start = allocate(PLAIN, current, len), hipSuccess; }
hipError_t hipMallocAsync(void **start, size_t len, hipStream_t stream) { return *start = allocate(POOLED, current, len), hipSuccess; }
hipError_t hipMallocManaged(void **start, size_t len, unsigned flags) { return *start = allocate(MANAGED, current, len), hipSuccess; }
hipError_t hipHostMalloc(void **start, size_t len, unsigned flags) { return *start = allocate(PINNED, current, len), hipSuccess; }
hipError_t hipFree(void *start) { return release(start), hipSuccess; }
hipError_t hipHostFree(void *start) { return release(start), hipSuccess; }
hipError_t hipHostRegister(void *start, size_t len, unsigned flags) { return pin(current, start, len), hipSuccess; }

hipError_t hipPointerGetAttributes(hipPointerAttribute_t *found, const void *address) {
    Allocation it;
    if (!describe(address, &it)) return unless(0, hipErrorInvalidValue);
    *found = (hipPointerAttribute_t){is_on_device(&it) ? hipMemoryTypeDevice : hipMemoryTypeHost, it.device};
    found->devicePointer = (void *)address, found->hostPointer = it.start == it.backing ? (void *)address : NULL;
    return found->isManaged = it.kind == MANAGED, hipSuccess;
}

hipError_t hipPointerGetAttribute(void *value, hipPointer_attribute name, hipDeviceptr_t address) {
    Allocation it;
    REQUIRE(name == HIP_POINTER_ATTRIBUTE_BUFFER_ID && describe(address, &it));
    return *(unsigned *)value = it.id, hipSuccess;
}

hipError_t hipMemGetAddressRange(hipDeviceptr_t *start, size_t *len, hipDeviceptr_t address) {
    Allocation it;
    return unless(describe(address, &it) && (*start = it.start, *len = it.len, 1), hipErrorNotFound);
}

hipError_t hipStreamCreateWithFlags(hipStream_t *stream, unsigned flags) {
    return REQUIRE(flags == hipStreamNonBlocking), *stream = (hipStream_t)new_stream(current), hipSuccess;
}

/* A stream that a reset has destroyed is an error here, since nothing tells a library of the reset. */
static int is_alive(hipStream_t stream) { return ((Stream *)stream)->life == lives[((Stream *)stream)->device]; }

hipError_t hipStreamQuery(hipStream_t stream) { return unless(is_alive(stream), hipErrorContextIsDestroyed); }
hipError_t hipStreamSynchronize(hipStream_t stream) { return unless(finish((Stream *)stream, current), hipErrorECCNotCorrectable); }
hipError_t hipMemcpy(void *to, const void *from, size_t len, hipMemcpyKind kind) { return copy_now(run(to, from, len)), hipSuccess; }

hipError_t hipMemcpyAsync(void *to, const void *from, size_t len, hipMemcpyKind kind, hipStream_t stream) {
    return REQUIRE(kind == hipMemcpyDefault), unless(start_copy((Stream *)stream, current, run(to, from, len)), hipErrorInvalidValue);
}

hipError_t hipMemcpy3DAsync(const hipMemcpy3DParms *c, hipStream_t stream) {
    REQUIRE(c->kind == hipMemcpyDefault && !c->srcArray && !c->dstArray);
    REQUIRE(!(c->srcPos.x | c->srcPos.y | c->srcPos.z | c->dstPos.x | c->dstPos.y | c->dstPos.z));
    Side to = {c->dstPtr.ptr, c->dstPtr.pitch, c->dstPtr.ysize}, from = {c->srcPtr.ptr, c->srcPtr.pitch, c->srcPtr.ysize};
    return unless(start_copy((Stream *)stream, current, (Copy){to, from, c->extent.width, c->extent.height, c->extent.depth}), hipErrorInvalidValue);
}

hipError_t hipIpcGetMemHandle(hipIpcMemHandle_t *handle, void *start) { return unless(export(start, handle), hipErrorInvalidValue); }
hipError_t hipIpcCloseMemHandle(void *start) { return release(start), hipSuccess; }

hipError_t hipIpcOpenMemHandle(void **start, hipIpcMemHandle_t handle, unsigned flags) {
    return unless(flags == hipIpcMemLazyEnablePeerAccess && (*start = import(current, &handle)), hipErrorInvalidValue);
}
