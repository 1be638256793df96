/* Opens the CUDA driver, and puts a program's code and weights on a device. */
#include <dlfcn.h>

#include "gpu.h"

#define FAILED SLICEWRIGHT_DEVICE_FAILED

const char *sw_cuda_error_name(const Gpu *gpu, int status) {
    const char *name = NULL;
    gpu->cuGetErrorName(status, &name);
    return name ? name : "an unknown error";
}

bool sw_cuda_ok(const Gpu *gpu, const char *function, int status) {
    if (!status) return true;
    const char *name = sw_cuda_error_name(gpu, status);
    int device = gpu->installed.device;
    if (status == OUT_OF_MEMORY)
        return sw_fail(FAILED, "GPU %d is out of memory (%s failed with %s). Stop other programs that use it.", device,
                       function, name);
    return sw_fail(FAILED, "GPU %d failed: %s failed with %s. Check it with nvidia-smi.", device, function, name);
}

bool sw_enter_gpu(const Gpu *gpu) { return CUDA(gpu, cuCtxPushCurrent_v2, gpu->context); }

bool sw_leave_gpu(const Gpu *gpu, bool done) {
    int status = gpu->cuCtxPopCurrent_v2(&(Handle){NULL});
    return done && sw_cuda_ok(gpu, "cuCtxPopCurrent_v2", status);
}

bool sw_allocate_on_gpu(const Gpu *gpu, Address *address, size_t size, const char *purpose) {
    int status = gpu->cuMemAlloc_v2(address, size);
    if (status) *address = 0;
    if (status != OUT_OF_MEMORY) return sw_cuda_ok(gpu, "cuMemAlloc_v2", status);
    size_t spare = 0, total = 0;
    gpu->cuMemGetInfo_v2(&spare, &total);
    return sw_fail(FAILED,
                   "GPU %d is out of memory: %s need %.1f MB, and %.1f of %.1f MB are free. "
                   "Stop other programs that use it, or compile for a smaller batch.",
                   gpu->installed.device, purpose, size / 1e6, spare / 1e6, total / 1e6);
}

static bool open_driver(Gpu *gpu) {
    void *library = sw_open_library(&sw_cuda, NULL, NULL, "libcuda.so.1");
    if (!library)
        return sw_fail(FAILED, "The NVIDIA driver is missing: libcuda.so.1 cannot be loaded. "
                               "Install it or, in a container, pass the GPU through.");
#define FIND(name, ...)                       \
    if (!(gpu->name = dlsym(library, #name))) \
        return sw_fail(FAILED, "The NVIDIA driver is too old: it lacks %s. Install one for CUDA 11.4 or later.", #name);
    CUDA_FUNCTIONS(FIND)
    int status = gpu->cuInit(0);
    return !status || sw_fail(FAILED, "The NVIDIA driver %s (%s). Check it with nvidia-smi.",
                              status == NO_DEVICE ? "finds no CUDA device" : "does not start",
                              sw_cuda_error_name(gpu, status));
}

static bool open_device(Gpu *gpu) {
    int device, major, minor;
    if (gpu->cuDeviceGet(&device, gpu->installed.device))
        return sw_fail(FAILED, "There is no CUDA device %d. `slicewright targets` lists those found.",
                       gpu->installed.device);
    if (!CUDA(gpu, cuDeviceGetAttribute, &major, COMPUTE_CAPABILITY_MAJOR, device) ||
        !CUDA(gpu, cuDeviceGetAttribute, &minor, COMPUTE_CAPABILITY_MINOR, device))
        return false;
    gpu->capability = 10 * major + minor;
    return CUDA(gpu, cuDevicePrimaryCtxRetain, &gpu->context, device);
}

static bool allow_shared_memory(Gpu *gpu) {
    const Archive *archive = gpu->installed.archive;
    for (const Launch *launch = archive->typical.launches; launch < archive->typical.launches + archive->launch_count; launch++) {
        if (launch->shared && gpu->cuFuncSetAttribute(gpu->functions[launch->kernel], MAX_DYNAMIC_SHARED_SIZE_BYTES, launch->shared))
            return sw_fail(FAILED, "GPU %d has too little shared memory for the bundle's kernels. Compile with arch = \"sm_%d\" "
                           "in a --platform file.", gpu->installed.device, gpu->capability);
    }
    return true;
}

static bool upload_weights(Gpu *gpu) {
    const Mapping *weights = gpu->installed.weights;
    Handle stream;
    if (!sw_allocate_on_gpu(gpu, &gpu->weights, weights->size, "the model's weights") ||
        !CUDA(gpu, cuStreamCreate, &stream, STREAM_NON_BLOCKING))
        return false;
    bool copied = CUDA(gpu, cuMemcpyHtoDAsync_v2, gpu->weights, weights->data, weights->size, stream) &&
                  CUDA(gpu, cuStreamSynchronize, stream);
    gpu->cuStreamDestroy_v2(stream);
    return copied;
}

bool sw_install_on_gpu(Installed *installed) {
    Gpu *gpu = (Gpu *)installed;
    return open_driver(gpu) && open_device(gpu) && sw_enter_gpu(gpu) &&
           sw_leave_gpu(gpu, sw_load_cuda_modules(gpu) && allow_shared_memory(gpu) && upload_weights(gpu));
}

/* A context that has failed has been reported already, and frees nothing. */
void sw_uninstall_from_gpu(Installed *installed) {
    Gpu *gpu = (Gpu *)installed;
    if (!gpu->context || gpu->cuCtxPushCurrent_v2(gpu->context)) return;
    sw_unload_cuda_modules(gpu);
    if (gpu->weights) gpu->cuMemFree_v2(gpu->weights);
    sw_leave_gpu(gpu, false);
}
