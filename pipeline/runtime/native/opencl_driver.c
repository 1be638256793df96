/* Opens OpenCL, and puts a program's code and weights on a device. */
#include <dlfcn.h>
#include <stdio.h>

#include "opencl.h"

#define FAILED SLICEWRIGHT_DEVICE_FAILED
#define MOST_DEVICES 64
#define ALIGNMENT 1024 /* of every sub-buffer, in bytes */

bool sw_opencl_ok(const Opencl *cl, const char *function, int32_t status) {
    if (status <= CL_MEM_OBJECT_ALLOCATION_FAILURE && status >= CL_OUT_OF_HOST_MEMORY)
        return sw_fail(FAILED, "%s is out of memory. Free some, or compile for a smaller batch.", cl->name);
    return !status || sw_fail(FAILED, "%s failed: %s gave error %d.", cl->name, function, status);
}

static bool open_library(Opencl *cl) {
    void *library =
        sw_open_library(&sw_opencl, cl->installed.source->options.opencl, "SLICEWRIGHT_OPENCL", "libOpenCL.so.1");
    if (!library)
        return sw_fail(FAILED,
                       "OpenCL is missing (%s). Install the device's driver or, for Python, the `opencl` extra.",
                       dlerror());
#define FIND(result, function, ...) \
    if (!(cl->function = dlsym(library, #function))) return sw_fail(FAILED, "This OpenCL lacks %s.", #function);
    OPENCL_FUNCTIONS(FIND)
    return true;
}

/* Numbered as targets/devices.py does: those of all platforms, with CPUs last. */
static bool find_device(Opencl *cl) {
    Object platforms[MOST_DEVICES], devices[MOST_DEVICES];
    uint32_t platform_count, count = 0, found;
    if (cl->clGetPlatformIDs(MOST_DEVICES, platforms, &platform_count)) platform_count = 0;
    for (uint32_t i = 0; i < MIN(platform_count, MOST_DEVICES) && count < MOST_DEVICES; i++)
        if (!cl->clGetDeviceIDs(platforms[i], UINT32_MAX, MOST_DEVICES - count, devices + count, &found))
            count = MIN(count + found, MOST_DEVICES);
    for (uint32_t i = 0, number = 0; i < 2 * count; i++) {
        uint64_t type = 0;
        cl->clGetDeviceInfo(devices[i % count], CL_DEVICE_TYPE, sizeof type, &type, NULL);
        if (!(type & CL_DEVICE_TYPE_CPU) == (i < count) && number++ == (uint32_t)cl->installed.device)
            return (cl->device = devices[i % count]);
    }
    return sw_fail(FAILED,
                   "There is no OpenCL device %d: this machine has %u. Install the device's OpenCL driver; "
                   "`slicewright targets` lists what is found.",
                   cl->installed.device, count);
}

/* One for each device, which all models share. Only one thread installs at a time. */
static bool find_context(Opencl *cl) {
    static struct {
        Object device, context;
    } made[MOST_DEVICES];
    static int forks = -1;
    if (forks >= 0 && forks != sw_forks)
        return sw_fail(FAILED, "OpenCL does not survive a fork. Use it only after forking.");
    forks = sw_forks;
    int i = 0;
    while (i < MOST_DEVICES - 1 && made[i].context && made[i].device != cl->device) i++;
    if (made[i].device != cl->device && !MAKE(made[i].context, cl, clCreateContext, NULL, 1, &cl->device, NULL, NULL))
        return false;
    made[i].device = cl->device;
    return (cl->context = made[i].context);
}

static bool check_limits(const Opencl *cl) {
    uint64_t allowed, needed = MAX(cl->installed.weights->size, (size_t)cl->installed.archive->typical.arena_bytes);
    uint32_t alignment_bits;
    if (!OPENCL(cl, clGetDeviceInfo, cl->device, CL_DEVICE_MAX_MEM_ALLOC_SIZE, sizeof allowed, &allowed, NULL) ||
        !OPENCL(cl, clGetDeviceInfo, cl->device, CL_DEVICE_MEM_BASE_ADDR_ALIGN, 4, &alignment_bits, NULL))
        return false;
    if (needed > allowed)
        return sw_fail(FAILED,
                       "%s is out of memory: the model needs a buffer of %.0f MB, and the device allows %.0f MB. "
                       "Compile for a smaller batch.",
                       cl->name, needed / 1e6, allowed / 1e6);
    return alignment_bits <= 8 * ALIGNMENT ||
           sw_fail(FAILED, "%s needs buffers aligned to more than %d bytes, which is not supported.", cl->name,
                   ALIGNMENT);
}

bool sw_install_on_opencl(Installed *installed) {
    Opencl *cl = (Opencl *)installed;
    snprintf(cl->name, sizeof cl->name, installed->device ? "opencl@%d" : "opencl", installed->device);
    return open_library(cl) && find_device(cl) && find_context(cl) && check_limits(cl) &&
           (!installed->archive->kernel_count || sw_build_opencl(cl)) &&
           MAKE(cl->weights, cl, clCreateBuffer, cl->context, CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR,
                installed->weights->size, (void *)installed->weights->data);
}

void sw_uninstall_from_opencl(Installed *installed) {
    Opencl *cl = (Opencl *)installed;
    if (cl->weights) cl->clReleaseMemObject(cl->weights);
    if (cl->program) cl->clReleaseProgram(cl->program);
}
