/* Runs a launch table on a device. bundle/gpu_record.py describes the record. */
#include "device.h"

#include <math.h>

#include "bundle.h"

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
    bool is_laid_out; /* for the request at hand */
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
    if (arena) sw_free_region(&arena->region);
    free(arena);
}

static bool clear_status(const DeviceApi *api, Arena *arena) {
    char *word = sw_stage(arena, STATUS_BYTES);
    return word && api->copy(arena, 0, memset(word, 0, STATUS_BYTES), STATUS_BYTES, true) && sw_wait(arena);
}

/* An arena never shrinks. It grows by a quarter at least, as a decoder's requests grow a little every time. */
static bool make_room(const DeviceApi *api, Arena *arena) {
    if (arena->layout.arena_bytes <= arena->capacity) return true;
    arena->capacity = MAX(arena->layout.arena_bytes, arena->capacity + arena->capacity / 4);
    return (api->allocate(arena) && clear_status(api, arena)) || (arena->capacity = 0);
}

/* For a request's open sizes, of which `known` are given. The others are typical, and no kernel takes them. */
static bool lay_out(const DeviceApi *api, Arena *arena, const int64_t *sizes, int32_t known) {
    const Archive *archive = arena->installed->archive;
    size_t count = sw_symbol_count(archive), bytes = count * sizeof *sizes, at = 0;
    sw_set_symbols(archive, arena->values, sizes, known);
    while (at < RECENT_SIZES && !(arena->serials[at] && !memcmp(arena->recent + at * count, arena->values, bytes))) at++;
    if ((arena->is_new = at == RECENT_SIZES)) {
        at = arena->last_serial % RECENT_SIZES, arena->serials[at] = ++arena->last_serial;
        memcpy(arena->recent + at * count, arena->values, bytes);
    }
    if (arena->serials[at] == arena->serial) return true;
    arena->serial = 0;
    return (!arena->staging_used || sw_wait(arena)) && sw_lay_out(archive, arena->values, &arena->layout) &&
           make_room(api, arena) && (!api->bind || api->bind(arena)) && (arena->serial = arena->serials[at]);
}

static Arena *new_arena(const DeviceApi *api, Installed *installed) {
    const Archive *archive = installed->archive;
    Arena *arena = sw_allocate(1, api->arena_bytes);
    if (!arena) return NULL;
    arena->installed = installed, arena->layout = archive->typical;
    bool made = api->open_arena(arena);
    if (archive->open)
        made = made && (arena->values = sw_new_layout(&arena->region, archive, &arena->layout)) &&
               TAKE(&arena->region, arena->recent, RECENT_SIZES * sw_symbol_count(archive)) && lay_out(api, arena, NULL, 0);
    else made = made && make_room(api, arena) && (!api->bind || api->bind(arena));
    arena->is_new = false;
    return made ? arena : (free_arena(api, arena), NULL);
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
        *installed = (Installed){own->installed, own->api, own->program.source, &own->archive, own->weights, device, .forks = sw_forks};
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

Arena *sw_arena_of(const Memory *memory) { return ((const DeviceMemory *)memory)->arena; }

static bool prepare(Memory *memory) {
    DeviceMemory *own = (DeviceMemory *)memory;
    Installed *installed = own->arena ? own->arena->installed : install((DeviceProgram *)memory->program, memory->device);
    if (!installed || !is_usable(installed)) return false;
    if (!own->arena && !(own->arena = __atomic_exchange_n(&installed->spare, NULL, __ATOMIC_ACQ_REL)) &&
        !(own->arena = new_arena(installed->api, installed)))
        return false;
    if (own->arena->has_launched && !sw_wait(own->arena)) return false; /* an earlier call that asked for no output */
    const Workspace *workspace = memory->workspace;
    if (!installed->archive->open || !workspace || own->is_laid_out) return true;
    int32_t given = MIN(workspace->known, workspace->variant->sizes.given);
    return own->is_laid_out = lay_out(installed->api, own->arena, workspace->sizes, given);
}

static void clear(Memory *memory) { ((DeviceMemory *)memory)->is_laid_out = false; /* no unit is ever left midway */ }

static void discard(Memory *memory) { free_arena(api_of(memory), ((DeviceMemory *)memory)->arena); }

static bool write_tensor(Memory *memory, int32_t slot, const View *source) {
    Arena *arena = ((DeviceMemory *)memory)->arena;
    return is_usable(arena->installed) && sw_upload(arena, slot, source, memory->workspace);
}

static bool view_tensor(Memory *memory, int32_t slot, View *view) {
    Arena *arena = ((DeviceMemory *)memory)->arena;
    return is_usable(arena->installed) && sw_download(arena, slot, view);
}

static bool check_indices(const DeviceApi *api, Arena *arena) {
    char *word = sw_stage(arena, STATUS_BYTES);
    if (!word || !api->copy(arena, 0, word, STATUS_BYTES, false) || !sw_wait(arena)) return false;
    return !memcmp(word, (char[STATUS_BYTES]){0}, STATUS_BYTES) ||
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
        if (!sw_submit(arena, starts[end], starts[end + 1], 1, end - start)) return -1;
    }
    if (!sw_wait(arena)) return -1;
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
    if (run->seconds && !run->stop) arena->is_new = false; /* a profile is of replayed graphs */
    if (!run->stop && !run->seconds) {
        bool done = first == end || (sw_submit(arena, first, end, 1, -1) && (sw_is_one_call(memory->workspace) || sw_wait(arena)));
        reached = done ? run->end : -1;
    }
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
    bool timed = sw_submit(arena, first, end, repeats, -1) && sw_submit(arena, first, end, repeats, 0) &&
                 sw_wait(arena) && api->read_timer(arena, 0, &seconds);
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
