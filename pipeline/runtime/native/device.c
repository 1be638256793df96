/* Runs a launch table on a device. bundle/gpu_record.py describes the record. */
#include "device.h"

#include <math.h>

#define VERSION 1
/* Waiting for the device idles it for some microseconds, so units this short in all are queued together. */
#define BATCH_SECONDS 3e-4

typedef struct {
    Program program;
    const DeviceApi *api;
    const Mapping *library, *weights;
    Archive archive;
    Installed *installed;
} DeviceProgram;

typedef struct {
    Memory memory;
    Arena *arena;
} DeviceMemory;

typedef struct {
    Executor executor;
    _Atomic double *last_seconds; /* of each unit; 0 before its first run */
} DeviceExecutor;

/* Not `sw_loading`, because installing may call Python. */
static pthread_mutex_t installing = PTHREAD_MUTEX_INITIALIZER;

void sw_forget_installing(void) { installing = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER; }

static bool open_program(Program *program) {
    DeviceProgram *own = (DeviceProgram *)program;
    const Json *record = program->record, *place = sw_json_get(record, "archive");
    own->api = program->kind == &sw_cuda ? &sw_cuda_api : &sw_opencl_api;
    if (!sw_check_version(program, VERSION) || !(own->library = sw_map(program->source, sw_text_of(record, "library"))) ||
        !(own->weights = sw_map(program->source, sw_text_of(record, "weights"))))
        return false;
    int64_t offset = sw_json_size(sw_json_at(place, 0)), size = sw_json_size(sw_json_at(place, 1));
    if (MIN(offset, size) < 0 || (size_t)(offset + size) > own->library->size ||
        !sw_read_archive(&program->region, own->library->data + offset, size, own->weights->size, &own->archive) ||
        own->archive.units != program->units)
        return sw_damaged(program->source, sw_text_of(record, "library"), "its archive cannot be read");
    program->slots = own->archive.tensors;
    return true;
}

static bool is_usable(const Installed *installed) {
    return installed->forks == sw_forks ||
           sw_fail(SLICEWRIGHT_DEVICE_FAILED, "A device does not survive a fork. Load the model after forking.");
}

static void free_arena(const DeviceApi *api, Arena *arena) {
    if (arena && arena->installed->forks == sw_forks) api->close_arena(arena);
    free(arena);
}

static bool stage(const DeviceApi *api, Arena *arena, size_t bytes) {
    if (!is_usable(arena->installed)) return false;
    if (bytes > arena->staging_bytes) arena->staging_bytes = api->grow_staging(arena, bytes) ? bytes : 0;
    return bytes <= arena->staging_bytes;
}

static bool clear_status(const DeviceApi *api, Arena *arena) {
    return stage(api, arena, STATUS_BYTES) && memset(arena->staging, 0, STATUS_BYTES) &&
           api->copy(arena, 0, STATUS_BYTES, true);
}

static Arena *new_arena(const DeviceApi *api, Installed *installed) {
    Arena *arena = sw_allocate(1, api->arena_bytes);
    if (!arena) return NULL;
    arena->installed = installed;
    return api->open_arena(arena) && clear_status(api, arena) ? arena : (free_arena(api, arena), NULL);
}

static void uninstall(const DeviceApi *api, Installed *installed) {
    free_arena(api, installed->spare);
    if (installed->forks == sw_forks) api->uninstall(installed);
    sw_free_region(&installed->region);
    free(installed);
}

static void close_program(Program *program) {
    DeviceProgram *own = (DeviceProgram *)program;
    for (Installed *installed = own->installed, *next; installed; installed = next) {
        next = installed->next;
        uninstall(own->api, installed);
    }
    sw_unmap(own->library);
    sw_unmap(own->weights);
}

/* Code and weights go to a device once, when it is first used. */
static Installed *install(DeviceProgram *own, int32_t device) {
    pthread_mutex_lock(&installing);
    Installed *installed = own->installed;
    while (installed && installed->device != device) installed = installed->next;
    if (!installed && (installed = sw_allocate(1, own->api->installed_bytes))) {
        *installed = (Installed){own->installed, own->program.source, &own->archive, own->weights, device, .forks = sw_forks};
        /* A device with no room for even one request fails now, while the plan can still change. */
        if (own->api->install(installed) && (installed->spare = new_arena(own->api, installed))) own->installed = installed;
        else uninstall(own->api, installed), installed = NULL;
    }
    pthread_mutex_unlock(&installing);
    return installed && is_usable(installed) ? installed : NULL;
}

static bool start(Executor *executor) {
    return install((DeviceProgram *)executor->program, executor->processor.device) &&
           TAKE(&executor->region, ((DeviceExecutor *)executor)->last_seconds, executor->program->units);
}

static void finish(Executor *executor) { (void)executor; }

static const DeviceApi *api_of(const Memory *memory) { return ((DeviceProgram *)memory->program)->api; }

static bool prepare(Memory *memory) {
    Arena **arena = &((DeviceMemory *)memory)->arena;
    Installed *installed = *arena ? (*arena)->installed : install((DeviceProgram *)memory->program, memory->device);
    if (!installed || !is_usable(installed)) return false;
    return *arena || (*arena = __atomic_exchange_n(&installed->spare, NULL, __ATOMIC_ACQ_REL)) ||
           (*arena = new_arena(api_of(memory), installed));
}

static void clear(Memory *memory) { (void)memory; /* no unit is ever left midway */ }

static void discard(Memory *memory) { free_arena(api_of(memory), ((DeviceMemory *)memory)->arena); }

/* Where the host sees a tensor: in the staging memory, after the device's float16 if that has to be converted. */
static bool stage_tensor(Memory *memory, int32_t slot, View *view) {
    Arena *arena = ((DeviceMemory *)memory)->arena;
    const Archive *archive = arena->installed->archive;
    size_t bytes = archive->placements[slot].bytes, start = archive->halved[slot] ? bytes + bytes % 4 : 0;
    if (!stage(api_of(memory), arena, archive->halved[slot] ? start + 2 * bytes : bytes)) return false;
    *view = sw_placed(&archive->placements[slot], arena->staging + start);
    if (archive->halved[slot]) view->tensor.type = SLICEWRIGHT_FLOAT32;
    return true;
}

static bool write_tensor(Memory *memory, int32_t slot, const View *source) {
    Arena *arena = ((DeviceMemory *)memory)->arena;
    const Placement *placement = &arena->installed->archive->placements[slot];
    View staged;
    if (!stage_tensor(memory, slot, &staged) || !sw_copy(&staged, source)) return false;
    if (arena->installed->archive->halved[slot]) sw_narrow((uint16_t *)arena->staging, staged.tensor.data, placement->bytes / 2);
    return !placement->bytes || api_of(memory)->copy(arena, placement->offset, placement->bytes, true);
}

static bool view_tensor(Memory *memory, int32_t slot, View *view) {
    Arena *arena = ((DeviceMemory *)memory)->arena;
    const Placement *placement = &arena->installed->archive->placements[slot];
    if (!stage_tensor(memory, slot, view) ||
        (placement->bytes && !api_of(memory)->copy(arena, placement->offset, placement->bytes, false)))
        return false;
    if (arena->installed->archive->halved[slot]) sw_widen(view->tensor.data, (uint16_t *)arena->staging, placement->bytes / 2);
    return true;
}

static bool check_indices(const DeviceApi *api, Arena *arena) {
    if (!stage(api, arena, STATUS_BYTES) || !api->copy(arena, 0, STATUS_BYTES, false)) return false;
    return !memcmp(arena->staging, (char[STATUS_BYTES]){0}, STATUS_BYTES) ||
           (clear_status(api, arena) && sw_fail(SLICEWRIGHT_BAD_INDEX, "An index tensor holds a value that is out of range."));
}

/* Runs and times one unit, and as many more as took no longer than `budget` together the last time. */
static int64_t run_batch(DeviceExecutor *own, Memory *memory, int64_t start, const Run *run, double budget) {
    const DeviceApi *api = api_of(memory);
    Arena *arena = ((DeviceMemory *)memory)->arena;
    const int64_t *starts = arena->installed->archive->starts;
    int64_t end = start;
    for (double expected = 0; end < run->end && end - start < MOST_TIMERS; end++) {
        if (starts[end] == starts[end + 1]) continue;
        expected += own->last_seconds[end] ? own->last_seconds[end] : INFINITY;
        if (end > start && expected > budget) break;
        if (!api->submit(arena, starts[end], starts[end + 1], 1, end - start)) return -1;
    }
    if (!api->wait(arena)) return -1;
    for (int64_t unit = start; unit < end; unit++) {
        double seconds = 0;
        if (starts[unit] < starts[unit + 1] && !api->read_timer(arena, unit - start, &seconds)) return -1;
        own->last_seconds[unit] = seconds;
        if (run->seconds) run->seconds[unit] += seconds;
    }
    return end;
}

static int64_t run_units(Executor *executor, Memory *memory, const Run *run) {
    const DeviceApi *api = api_of(memory);
    Arena *arena = ((DeviceMemory *)memory)->arena;
    const Archive *archive = arena->installed->archive;
    int64_t reached = run->start, first = archive->starts[run->start], end = archive->starts[run->end];
    if (!run->stop && !run->seconds)
        reached = first == end || (api->submit(arena, first, end, 1, -1) && api->wait(arena)) ? run->end : -1;
    while (reached >= 0 && reached < run->end && !sw_is_set(run->stop))
        reached = run_batch((DeviceExecutor *)executor, memory, reached, run, run->stop ? BATCH_SECONDS : INFINITY);
    if (reached < 0 || archive->checks_before[archive->starts[reached]] == archive->checks_before[first]) return reached;
    return check_indices(api, arena) ? reached : -1;
}

/* The seconds of some launches, repeated back to back, or -1. A first round keeps the device busy while they are queued. */
FOR_PYTHON double sw_time_launches(Memory *memory, int64_t first, int64_t end, int32_t repeats) {
    const DeviceApi *api = api_of(memory);
    Arena *arena = ((DeviceMemory *)memory)->arena;
    double seconds;
    bool timed = api->submit(arena, first, end, repeats, -1) && api->submit(arena, first, end, repeats, 0) &&
                 api->wait(arena) && api->read_timer(arena, 0, &seconds);
    return timed ? seconds : -1;
}

#define DEVICE_KIND(kind_name)                                                                                    \
    {                                                                                                             \
        .name = kind_name, .has_devices = true, .program_bytes = sizeof(DeviceProgram),                           \
        .executor_bytes = sizeof(DeviceExecutor), .memory_bytes = sizeof(DeviceMemory), .open = open_program,     \
        .close = close_program, .start = start, .finish = finish, .prepare = prepare, .clear = clear,             \
        .discard = discard, .write = write_tensor, .view = view_tensor, .run = run_units                          \
    }

const Kind sw_cuda = DEVICE_KIND("gpu"), sw_opencl = DEVICE_KIND("opencl");
