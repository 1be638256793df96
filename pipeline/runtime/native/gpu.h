/* A program's code and weights on a CUDA device. */
#pragma once
#include "cuda_api.h"
#include "device.h"

typedef struct {
    Installed installed;
#define DECLARE(name, ...) int (*name)(__VA_ARGS__);
    CUDA_FUNCTIONS(DECLARE)
#undef DECLARE
    Handle context; /* the device's primary one, which PyTorch and others in this process share */
    int capability; /* 80 for sm_80 */
    Address weights;
    Handle *functions; /* by kernel */
    Handle *modules;
    size_t module_count;
    int refusal; /* the driver's status for the last module that it did not take */
} Gpu;

/* Whether a call of the driver succeeded. */
#define CUDA(gpu, name, ...) sw_cuda_ok(gpu, #name, (gpu)->name(__VA_ARGS__))
bool sw_cuda_ok(const Gpu *gpu, const char *function, int status);
const char *sw_cuda_error_name(const Gpu *gpu, int status);

/* Calls of the driver go between these. `sw_leave_gpu` returns `done`, unless an earlier launch has failed. */
bool sw_enter_gpu(const Gpu *gpu);
bool sw_leave_gpu(const Gpu *gpu, bool done);

bool sw_install_on_gpu(Installed *installed);
void sw_uninstall_from_gpu(Installed *installed);
bool sw_allocate_on_gpu(const Gpu *gpu, Address *address, size_t size, const char *purpose);

bool sw_load_cuda_modules(Gpu *gpu);
void sw_unload_cuda_modules(Gpu *gpu);

/* Where a tensor lies on the device. */
void *sw_gpu_address(const Arena *arena, int32_t slot);

/* Queues a copy. Either side may be on the device or on the host. */
bool sw_copy_by_gpu(Arena *arena, void *target, const void *source, size_t bytes);
