/* Has a device's driver compile the kernels. The result is kept on disk, by the driver or else in Slicewright's cache,
   so only the first start compiles. Trouble with the cache only means compiling. */
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "opencl.h"

typedef struct {
    char *data;
    size_t size;
} Bytes;

static void add(Bytes *bytes, const void *data, size_t size) {
    memcpy(bytes->data + bytes->size, data, size);
    bytes->size += size;
}

static void describe(const Opencl *cl, uint32_t property, Message *description) {
    char text[512] = "";
    cl->clGetDeviceInfo(cl->device, property, sizeof text - 1, text, NULL);
    sw_append(description, "%s; ", text);
}

/* As targets/cache.py finds it. Empty if there is none, or if the driver keeps a cache itself. */
static Message cache_folder(const char *device) {
    const char *own = secure_getenv("SLICEWRIGHT_CACHE"), *all = secure_getenv("XDG_CACHE_HOME"),
               *home = secure_getenv("HOME");
    Message folder = {""};
    const char *pocl_caches = secure_getenv("POCL_KERNEL_CACHE");
    if (strstr(device, "NVIDIA") || (strcasestr(device, "pocl") && !(pocl_caches && *pocl_caches == '0')))
        return folder;
    if (own && *own) sw_append(&folder, "%s%s/opencl", *own == '~' && home ? home : "", own + (*own == '~'));
    else if (all && *all) sw_append(&folder, "%s/slicewright/opencl", all);
    else if (home) sw_append(&folder, "%s/.cache/slicewright/opencl", home);
    return folder;
}

/* An entry is the key, the driver's binary, and a checksum of both: a driver may crash on a damaged binary. */
static bool build_cached(Opencl *cl, const char *folder, const char *name, Bytes key, const char *flags) {
    const Mapping *entry = sw_map(&(Source){.folder = folder, .files = &(Json){0}}, name);
    if (entry && entry->size > key.size + 4 && !memcmp(entry->data, key.data, key.size) &&
        !memcmp(entry->data + entry->size - 4, &(uint32_t){sw_crc32(0, entry->data, entry->size - 4)}, 4)) {
        const char *binary = entry->data + key.size;
        size_t size = entry->size - key.size - 4;
        if (MAKE(cl->program, cl, clCreateProgramWithBinary, cl->context, 1, &cl->device, &size, &binary, NULL) &&
            cl->clBuildProgram(cl->program, 1, &cl->device, flags, NULL, NULL))
            cl->clReleaseProgram(cl->program), cl->program = NULL;
    }
    sw_unmap(entry);
    return cl->program;
}

static void store(const Opencl *cl, Region *region, const char *folder, const char *name, Bytes key) {
    size_t size;
    Bytes entry = {0};
    if (cl->clGetProgramInfo(cl->program, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL) ||
        !TAKE(region, entry.data, key.size + size + 4))
        return;
    add(&entry, key.data, key.size);
    if (cl->clGetProgramInfo(cl->program, CL_PROGRAM_BINARIES, sizeof(char *), &(char *){entry.data + key.size}, NULL))
        return;
    entry.size += size;
    add(&entry, &(uint32_t){sw_crc32(0, entry.data, entry.size)}, 4);
    Message path = {""}, draft = {""};
    sw_append(&path, "%s/%s", folder, name), sw_append(&draft, "%s.XXXXXX", path.text);
    for (char *slash = draft.text; (slash = strchr(slash + 1, '/')); *slash = '/') *slash = 0, mkdir(draft.text, 0777);
    int file = mkstemp(draft.text);
    if (file < 0) return;
    bool written = write(file, entry.data, entry.size) == (ssize_t)entry.size;
    if (close(file) || !written || rename(draft.text, path.text)) unlink(draft.text);
}

static bool build_source(Opencl *cl, Region *region, const char *source, const char *flags) {
    if (!MAKE(cl->program, cl, clCreateProgramWithSource, cl->context, 1, &source, NULL)) return false;
    if (OPENCL(cl, clBuildProgram, cl->program, 1, &cl->device, flags, NULL, NULL)) return true;
    size_t size = 0;
    char *log;
    cl->clGetProgramBuildInfo(cl->program, cl->device, CL_PROGRAM_BUILD_LOG, 0, NULL, &size);
    if (!TAKE(region, log, size + 1)) return false;
    cl->clGetProgramBuildInfo(cl->program, cl->device, CL_PROGRAM_BUILD_LOG, size, log, NULL);
    return sw_fail(SLICEWRIGHT_DEVICE_FAILED, "%s %.600s", slicewright_error(), log);
}

bool sw_build_opencl(Opencl *cl) {
    const Archive *archive = cl->installed.archive;
    uint64_t abilities = 0;
    cl->clGetDeviceInfo(cl->device, CL_DEVICE_SINGLE_FP_CONFIG, sizeof abilities, &abilities, NULL);
    const char *flags =
        abilities & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT ? "-w -cl-fp32-correctly-rounded-divide-sqrt" : "-w";
    Message device = {""};
    describe(cl, CL_DEVICE_VENDOR, &device), describe(cl, CL_DEVICE_NAME, &device);
    describe(cl, CL_DEVICE_VERSION, &device), describe(cl, CL_DRIVER_VERSION, &device);

    Region region = {0};
    Bytes key = {0}; /* the device's description, and then the source */
    if (!TAKE(&region, key.data, sizeof device + archive->size)) return false;
    add(&key, device.text, strlen(device.text));
    const char *source = key.data + key.size;
    add(&key, archive->preamble->data, archive->preamble->size);
    for (size_t i = 0; i < archive->kernel_count; i++) add(&key, archive->kernels[i].data, archive->kernels[i].size);

    Message folder = cache_folder(device.text), name = {""};
    sw_append(&name, "%08x-%zx", sw_crc32(0, key.data, key.size), key.size);
    bool built = *folder.text && build_cached(cl, folder.text, name.text, key, flags);
    if (!built && (built = build_source(cl, &region, source, flags)) && *folder.text)
        store(cl, &region, folder.text, name.text, key);
    sw_free_region(&region);
    return built;
}
