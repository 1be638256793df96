/* The CUDA driver's functions, by their exported names. All have been there since CUDA 11.4. */
#pragma once
#include <stddef.h>

typedef struct Opaque *Handle; /* of a context, module, function, stream, event or graph */
typedef unsigned long long Address;

enum { STREAM_NON_BLOCKING = 1, EVENT_BLOCKING_SYNC = 1 };
enum { COMPUTE_CAPABILITY_MAJOR = 75, COMPUTE_CAPABILITY_MINOR = 76 };
enum { MAX_DYNAMIC_SHARED_SIZE_BYTES = 8 };
enum { OUT_OF_MEMORY = 2, NO_DEVICE = 100 };

/* CUDA_KERNEL_NODE_PARAMS_v1 */
typedef struct {
    Handle func;
    unsigned gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ, sharedMemBytes;
    void **kernelParams, **extra;
} KernelNode;

#define CUDA_FUNCTIONS(F)                                                                 \
    F(cuInit, unsigned)                                                                   \
    F(cuGetErrorName, int, const char **)                                                 \
    F(cuDeviceGet, int *, int)                                                            \
    F(cuDeviceGetAttribute, int *, int, int)                                              \
    F(cuDevicePrimaryCtxRetain, Handle *, int)                                            \
    F(cuCtxPushCurrent_v2, Handle)                                                        \
    F(cuCtxPopCurrent_v2, Handle *)                                                       \
    F(cuMemGetInfo_v2, size_t *, size_t *)                                                \
    F(cuMemAlloc_v2, Address *, size_t)                                                   \
    F(cuMemFree_v2, Address)                                                              \
    F(cuMemHostAlloc, void **, size_t, unsigned)                                          \
    F(cuMemFreeHost, void *)                                                              \
    F(cuMemcpyHtoDAsync_v2, Address, const void *, size_t, Handle)                        \
    F(cuMemcpyDtoHAsync_v2, void *, Address, size_t, Handle)                              \
    F(cuMemcpyAsync, Address, Address, size_t, Handle)                                    \
    F(cuModuleLoadData, Handle *, const void *)                                           \
    F(cuModuleUnload, Handle)                                                             \
    F(cuModuleGetFunction, Handle *, Handle, const char *)                                \
    F(cuFuncSetAttribute, Handle, int, int)                                               \
    F(cuStreamCreate, Handle *, unsigned)                                                 \
    F(cuStreamSynchronize, Handle)                                                        \
    F(cuStreamDestroy_v2, Handle)                                                         \
    F(cuEventCreate, Handle *, unsigned)                                                  \
    F(cuEventRecord, Handle, Handle)                                                      \
    F(cuEventSynchronize, Handle)                                                         \
    F(cuEventElapsedTime, float *, Handle, Handle)                                        \
    F(cuEventDestroy_v2, Handle)                                                          \
    F(cuLaunchKernel, Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
      unsigned, Handle, void **, void **)                                                 \
    F(cuGraphCreate, Handle *, unsigned)                                                  \
    F(cuGraphAddKernelNode, Handle *, Handle, const Handle *, size_t, const KernelNode *) \
    F(cuGraphInstantiateWithFlags, Handle *, Handle, unsigned long long)                  \
    F(cuGraphLaunch, Handle, Handle)                                                      \
    F(cuGraphDestroy, Handle)                                                             \
    F(cuGraphExecDestroy, Handle)
