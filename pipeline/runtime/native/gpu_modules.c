/* Loads a library's kernels on a GPU from the most finished form that it accepts: machine code, PTX, or source. */
#include "gpu.h"

void sw_unload_cuda_modules(Gpu *gpu) {
    while (gpu->module_count) gpu->cuModuleUnload(gpu->modules[--gpu->module_count]);
    if (gpu->functions) memset(gpu->functions, 0, gpu->installed.archive->kernel_count * sizeof *gpu->functions);
}

/* Each kernel is in one module. False, with `refusal` set, if the driver does not take it. */
FOR_PYTHON bool sw_add_cuda_module(Gpu *gpu, const char *image, size_t size) {
    const Archive *archive = gpu->installed.archive;
    char *copy =
        gpu->module_count < archive->kernel_count ? sw_allocate(size + 1, 1) : NULL; /* aligned, and ends in 0 */
    Handle *module = &gpu->modules[gpu->module_count];
    gpu->refusal = copy ? gpu->cuModuleLoadData(module, memcpy(copy, image, size)) : OUT_OF_MEMORY;
    free(copy);
    if (!gpu->refusal) gpu->module_count++;
    for (size_t i = 0; i < archive->kernel_count && !gpu->refusal; i++) {
        const char *symbol =
            archive->kernels[i].name; /* ends in the hash of its code, so only its module mentions it */
        if (memmem(image, size, symbol, strlen(symbol)))
            gpu->refusal = gpu->cuModuleGetFunction(&gpu->functions[i], *module, symbol);
    }
    return sw_cuda_ok(gpu, "cuModuleLoadData", gpu->refusal);
}

/* 80 for "sm_80/0.cubin", if that is of the wanted form. Otherwise -1. */
static int64_t capability_of(const Member *member, const char *form) {
    const char *dot = strrchr(member->name, '.'), *digits = strncmp(member->name, "sm_", 3) ? "" : member->name + 3;
    return dot && !strcmp(dot + 1, form) ? sw_read_number(&digits) : -1;
}

static bool has_every_kernel(const Gpu *gpu) {
    for (size_t i = 0; i < gpu->installed.archive->kernel_count; i++)
        if (!gpu->functions[i]) return false;
    return true;
}

/* Tries each architecture from the GPU's own down to `oldest`. */
static bool load_form(Gpu *gpu, const char *form, int oldest) {
    const Archive *archive = gpu->installed.archive;
    const Member *end = archive->members + archive->member_count;
    for (int capability = gpu->capability; capability >= oldest && gpu->refusal != OUT_OF_MEMORY; capability--)
        for (const Member *first = archive->members; first < end; first++) {
            size_t folder = strcspn(first->name, "/");
            if (capability_of(first, form) != capability || strncmp(first->name + folder, "/0.", 3)) continue;
            bool taken = true;
            for (const Member *member = first; taken && member < end; member++)
                if (capability_of(member, form) == capability && !strncmp(member->name, first->name, folder + 1))
                    taken = sw_add_cuda_module(gpu, member->data, member->size);
            if (taken && has_every_kernel(gpu)) return true;
            sw_unload_cuda_modules(gpu);
        }
    return false;
}

static Message explain_lack(const Gpu *gpu) {
    const Archive *archive = gpu->installed.archive;
    Message built = {""}, cause = {""};
    for (const Member *member = archive->members; member < archive->members + archive->member_count; member++)
        if (strstr(member->name, "/0.cubin"))
            sw_append(&built, "%s%.*s", *built.text ? ", " : "", (int)strcspn(member->name, "/"), member->name);
    if (gpu->refusal)
        sw_append(&cause, "The NVIDIA driver, which may be too old, refuses the code for %s (%s)", built.text,
                  sw_cuda_error_name(gpu, gpu->refusal));
    else if (*built.text)
        sw_append(&cause, "GPU %d is sm_%d, but the bundle's code is for %s", gpu->installed.device, gpu->capability,
                  built.text);
    else sw_append(&cause, "The bundle holds its CUDA kernels as source");
    return cause;
}

bool sw_load_cuda_modules(Gpu *gpu) {
    const Archive *archive = gpu->installed.archive;
    Region *region = &gpu->installed.region;
    if (!TAKE(region, gpu->functions, archive->kernel_count) || !TAKE(region, gpu->modules, archive->kernel_count))
        return false;
    /* Machine code runs on later minor versions of its own major one. PTX runs on anything later. */
    if (!archive->kernel_count || load_form(gpu, "cubin", gpu->capability / 10 * 10) || load_form(gpu, "ptx", 0))
        return true;
    if (gpu->refusal == OUT_OF_MEMORY) return false;
    Message cause = explain_lack(gpu);
    gpu->refusal = 0;
    sw_fail(SLICEWRIGHT_DEVICE_FAILED, "only Slicewright's Python package compiles CUDA. Load the bundle there");
    if (sw_hooks.compile_cuda && sw_hooks.compile_cuda(archive->data, archive->size, gpu->capability, gpu) &&
        has_every_kernel(gpu))
        return true;
    if (gpu->refusal == OUT_OF_MEMORY) return false;
    if (gpu->refusal)
        return sw_fail(SLICEWRIGHT_DEVICE_FAILED,
                       "The NVIDIA driver refuses code compiled for GPU %d (%s). Update the driver to the CUDA "
                       "compiler's version.",
                       gpu->installed.device, sw_cuda_error_name(gpu, gpu->refusal));
    return sw_fail(
        SLICEWRIGHT_DEVICE_FAILED,
        "%s, and the source cannot be compiled here: %s, or compile where nvcc is, with arch = \"sm_%d\" in a "
        "--platform file.",
        cause.text, slicewright_error(), gpu->capability);
}
