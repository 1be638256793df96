/* The part of OpenCL 1.2 that the runtime calls, and a program's code and weights on an OpenCL device. */
#pragma once
#include "device.h"

typedef struct Object *Object; /* a platform, device, context, program, kernel, buffer, queue or event */

#define OPENCL_FUNCTIONS(F)                                                                                          \
    F(int32_t, clGetPlatformIDs, uint32_t, Object *, uint32_t *)                                                     \
    F(int32_t, clGetDeviceIDs, Object, uint64_t, uint32_t, Object *, uint32_t *)                                     \
    F(int32_t, clGetDeviceInfo, Object, uint32_t, size_t, void *, size_t *)                                          \
    F(Object, clCreateContext, const intptr_t *, uint32_t, const Object *, void *, void *, int32_t *)                \
    F(Object, clCreateProgramWithSource, Object, uint32_t, const char **, const size_t *, int32_t *)                 \
    F(Object, clCreateProgramWithBinary, Object, uint32_t, const Object *, const size_t *, const char **, int32_t *, \
      int32_t *)                                                                                                     \
    F(int32_t, clBuildProgram, Object, uint32_t, const Object *, const char *, void *, void *)                       \
    F(int32_t, clGetProgramInfo, Object, uint32_t, size_t, void *, size_t *)                                         \
    F(int32_t, clGetProgramBuildInfo, Object, Object, uint32_t, size_t, void *, size_t *)                            \
    F(Object, clCreateKernel, Object, const char *, int32_t *)                                                       \
    F(int32_t, clGetKernelWorkGroupInfo, Object, Object, uint32_t, size_t, void *, size_t *)                         \
    F(int32_t, clSetKernelArg, Object, uint32_t, size_t, const void *)                                               \
    F(Object, clCreateBuffer, Object, uint64_t, size_t, void *, int32_t *)                                           \
    F(Object, clCreateSubBuffer, Object, uint64_t, uint32_t, const void *, int32_t *)                                \
    F(Object, clCreateCommandQueue, Object, Object, uint64_t, int32_t *)                                             \
    F(int32_t, clEnqueueWriteBuffer, Object, Object, uint32_t, size_t, size_t, const void *, uint32_t, void *, void *) \
    F(int32_t, clEnqueueReadBuffer, Object, Object, uint32_t, size_t, size_t, void *, uint32_t, void *, void *)      \
    F(int32_t, clEnqueueNDRangeKernel, Object, Object, uint32_t, const size_t *, const size_t *, const size_t *,     \
      uint32_t, void *, Object *)                                                                                    \
    F(int32_t, clFinish, Object)                                                                                     \
    F(int32_t, clWaitForEvents, uint32_t, const Object *)                                                            \
    F(int32_t, clGetEventProfilingInfo, Object, uint32_t, size_t, void *, size_t *)                                  \
    F(int32_t, clRetainEvent, Object)                                                                                \
    F(int32_t, clReleaseEvent, Object)                                                                               \
    F(int32_t, clReleaseKernel, Object)                                                                              \
    F(int32_t, clReleaseMemObject, Object)                                                                           \
    F(int32_t, clReleaseCommandQueue, Object)                                                                        \
    F(int32_t, clReleaseProgram, Object)

enum {
    CL_MEM_OBJECT_ALLOCATION_FAILURE = -4, CL_OUT_OF_RESOURCES = -5, CL_OUT_OF_HOST_MEMORY = -6,
    CL_DEVICE_TYPE_CPU = 2, CL_QUEUE_PROFILING_ENABLE = 2, CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT = 128,
    CL_MEM_READ_WRITE = 1, CL_MEM_READ_ONLY = 4, CL_MEM_COPY_HOST_PTR = 32, CL_BUFFER_CREATE_TYPE_REGION = 0x1220,
    CL_DEVICE_TYPE = 0x1000, CL_DEVICE_MAX_MEM_ALLOC_SIZE = 0x1010, CL_DEVICE_MEM_BASE_ADDR_ALIGN = 0x1019,
    CL_DEVICE_SINGLE_FP_CONFIG = 0x101B, CL_DEVICE_NAME = 0x102B, CL_DEVICE_VENDOR = 0x102C, CL_DRIVER_VERSION = 0x102D,
    CL_DEVICE_VERSION = 0x102F, CL_PROGRAM_BINARY_SIZES = 0x1165, CL_PROGRAM_BINARIES = 0x1166,
    CL_PROGRAM_BUILD_LOG = 0x1183, CL_KERNEL_WORK_GROUP_SIZE = 0x11B0,
    CL_PROFILING_COMMAND_START = 0x1282, CL_PROFILING_COMMAND_END = 0x1283
};

typedef struct {
    Installed installed;
#define DECLARE(result, name, ...) result (*name)(__VA_ARGS__);
    OPENCL_FUNCTIONS(DECLARE)
#undef DECLARE
    char name[24];
    Object device, context, program, weights;
} Opencl;

/* Whether a call succeeded. MAKE is for the functions that return an object, and take the status's place last. */
#define OPENCL(cl, name, ...) sw_opencl_ok(cl, #name, (cl)->name(__VA_ARGS__))
#define MAKE(object, cl, name, ...) \
    ({ int32_t status_ = 0; (object) = (cl)->name(__VA_ARGS__, &status_); sw_opencl_ok(cl, #name, status_); })
bool sw_opencl_ok(const Opencl *cl, const char *function, int32_t status);

bool sw_install_on_opencl(Installed *installed);
void sw_uninstall_from_opencl(Installed *installed);

/* Makes `cl->program` from the archive's source. */
bool sw_build_opencl(Opencl *cl);
