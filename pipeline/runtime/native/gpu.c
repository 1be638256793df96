/* Runs a bundle's CUDA kernels. Each range of launches becomes a CUDA graph, which later runs replay.
   Open sizes that are new get no graph, as building one takes longer than launching its kernels. */
#include "gpu.h"

#define SPARE_GRAPHS 64   /* that an arena keeps for slices, beside one for each unit */
#define LONGEST_SPIN 1e-3 /* seconds */

typedef struct {
    int64_t first, end, repeats, serial;
    Handle handle;
} Graph;

typedef struct {
    Arena arena;
    Address address;
    Handle stream, alarm, events[MOST_TIMERS][2];
    Graph *graphs; /* the most recently used last */
    int64_t graph_count;
    double last_wait;
} GpuArena;

static Gpu *gpu_of(const Arena *arena) { return (Gpu *)arena->installed; }

static bool open_arena(Arena *arena) {
    GpuArena *own = (GpuArena *)arena;
    Gpu *gpu = gpu_of(arena);
    const Archive *archive = gpu->installed.archive;
    return (own->graphs = sw_allocate(archive->units + SPARE_GRAPHS, sizeof *own->graphs)) && sw_enter_gpu(gpu) &&
           sw_leave_gpu(gpu, CUDA(gpu, cuStreamCreate, &own->stream, STREAM_NON_BLOCKING) &&
                                 CUDA(gpu, cuEventCreate, &own->alarm, EVENT_BLOCKING_SYNC));
}

/* The graphs hold addresses in the memory, and so go with it. */
static void release(GpuArena *own) {
    Gpu *gpu = gpu_of(&own->arena);
    while (own->graph_count) gpu->cuGraphExecDestroy(own->graphs[--own->graph_count].handle);
    if (own->address) gpu->cuMemFree_v2(own->address);
    own->address = 0;
}

static bool allocate(Arena *arena) {
    Gpu *gpu = gpu_of(arena);
    if (!sw_enter_gpu(gpu)) return false;
    release((GpuArena *)arena);
    return sw_leave_gpu(gpu, sw_allocate_on_gpu(gpu, &((GpuArena *)arena)->address, arena->capacity, "a request's tensors"));
}

static void close_arena(Arena *arena) {
    GpuArena *own = (GpuArena *)arena;
    Gpu *gpu = gpu_of(arena);
    if (!gpu->cuCtxPushCurrent_v2(gpu->context)) {
        if (arena->staging_used || arena->has_launched) gpu->cuStreamSynchronize(own->stream);
        release(own);
        for (int i = 0; i < 2 * MOST_TIMERS; i++)
            if (own->events[i / 2][i % 2]) gpu->cuEventDestroy_v2(own->events[i / 2][i % 2]);
        if (own->alarm) gpu->cuEventDestroy_v2(own->alarm);
        if (own->stream) gpu->cuStreamDestroy_v2(own->stream);
        if (arena->staging) gpu->cuMemFreeHost(arena->staging);
        sw_leave_gpu(gpu, false);
    }
    free(own->graphs);
}

/* Pinned, so that the copy engine reads it directly. */
static bool grow_staging(Arena *arena, size_t bytes) {
    Gpu *gpu = gpu_of(arena);
    if (!sw_enter_gpu(gpu)) return false;
    if (arena->staging) gpu->cuMemFreeHost(arena->staging);
    void *pinned;
    arena->staging = CUDA(gpu, cuMemHostAlloc, &pinned, bytes, 0) ? pinned : NULL;
    return sw_leave_gpu(gpu, arena->staging);
}

static bool copy(Arena *arena, int64_t offset, char *staged, size_t bytes, bool up) {
    GpuArena *own = (GpuArena *)arena;
    Gpu *gpu = gpu_of(arena);
    if (!sw_enter_gpu(gpu)) return false;
    bool queued = up ? CUDA(gpu, cuMemcpyHtoDAsync_v2, own->address + offset, staged, bytes, own->stream)
                     : CUDA(gpu, cuMemcpyDtoHAsync_v2, staged, own->address + offset, bytes, own->stream);
    return sw_leave_gpu(gpu, queued);
}

void *sw_gpu_address(const Arena *arena, int32_t slot) {
    return (void *)(uintptr_t)(((const GpuArena *)arena)->address + arena->layout.placements[slot].offset);
}

bool sw_copy_by_gpu(Arena *arena, void *target, const void *source, size_t bytes) {
    Gpu *gpu = gpu_of(arena);
    return !bytes || (sw_enter_gpu(gpu) && sw_leave_gpu(gpu, CUDA(gpu, cuMemcpyAsync, (uintptr_t)target, (uintptr_t)source,
                                                                  bytes, ((GpuArena *)arena)->stream)));
}

/* Adds a launch to the graph after `*last`, which it then replaces, or with no graph to the stream. */
static bool add_launch(GpuArena *own, Handle graph, const Launch *launch, Handle *last) {
    if (!launch->blocks) return true;
    Gpu *gpu = gpu_of(&own->arena);
    Address addresses[launch->argument_count + 1];
    void *pointers[launch->argument_count + launch->size_count + 1];
    for (int32_t i = 0; i < launch->argument_count; i++) {
        addresses[i] = (launch->arguments[i].in_weights ? gpu->weights : own->address) + launch->arguments[i].offset;
        pointers[i] = &addresses[i];
    }
    for (int32_t i = 0; i < launch->size_count; i++) pointers[launch->argument_count + i] = &launch->sizes[i];
    Handle function = gpu->functions[launch->kernel];
    if (!graph)
        return CUDA(gpu, cuLaunchKernel, function, launch->blocks, 1, 1, launch->threads, 1, 1, launch->shared, own->stream,
                    pointers, NULL);
    KernelNode node = {function, launch->blocks, 1, 1, launch->threads, 1, 1, launch->shared, pointers, NULL};
    Handle before = *last;
    return CUDA(gpu, cuGraphAddKernelNode, last, graph, before ? &before : NULL, before != NULL, &node);
}

static bool add_launches(GpuArena *own, Handle graph, const Graph *wanted) {
    Handle last = NULL;
    for (int64_t count = wanted->end - wanted->first, i = 0; i < count * wanted->repeats; i++)
        if (!add_launch(own, graph, &own->arena.layout.launches[wanted->first + i % count], &last)) return false;
    return true;
}

/* A chain, built node by node: a stream capture breaks on other threads' CUDA calls. */
static bool build_graph(GpuArena *own, Graph *graph) {
    Gpu *gpu = gpu_of(&own->arena);
    Handle template;
    if (!CUDA(gpu, cuGraphCreate, &template, 0)) return false;
    bool built = add_launches(own, template, graph) && CUDA(gpu, cuGraphInstantiateWithFlags, &graph->handle, template, 0);
    gpu->cuGraphDestroy(template);
    return built;
}

/* The least recently used graph makes way; the driver lets one that is running finish. */
static Handle find_graph(GpuArena *own, Graph wanted) {
    Gpu *gpu = gpu_of(&own->arena);
    int64_t at = own->graph_count - 1;
    while (at >= 0 && memcmp(&own->graphs[at], &wanted, offsetof(Graph, handle))) at--;
    if (at >= 0) wanted = own->graphs[at];
    else if (!build_graph(own, &wanted)) return NULL;
    else if (own->graph_count < gpu->installed.archive->units + SPARE_GRAPHS) at = own->graph_count++;
    else gpu->cuGraphExecDestroy(own->graphs[at = 0].handle);
    memmove(&own->graphs[at], &own->graphs[at + 1], (own->graph_count - at - 1) * sizeof wanted);
    return (own->graphs[own->graph_count - 1] = wanted).handle;
}

static bool record(GpuArena *own, int32_t timer, int side) {
    if (timer < 0) return true;
    Gpu *gpu = gpu_of(&own->arena);
    Handle *event = &own->events[timer][side];
    return (*event || CUDA(gpu, cuEventCreate, event, 0)) && CUDA(gpu, cuEventRecord, *event, own->stream);
}

static bool submit(Arena *arena, int64_t first, int64_t end, int32_t repeats, int32_t timer) {
    GpuArena *own = (GpuArena *)arena;
    Gpu *gpu = gpu_of(arena);
    if (!sw_enter_gpu(gpu)) return false;
    Graph wanted = {first, end, repeats, arena->serial, NULL};
    if (arena->is_new) return sw_leave_gpu(gpu, record(own, timer, 0) && add_launches(own, NULL, &wanted) && record(own, timer, 1));
    Handle graph = find_graph(own, wanted);
    return sw_leave_gpu(gpu, graph && record(own, timer, 0) && CUDA(gpu, cuGraphLaunch, graph, own->stream) &&
                                 record(own, timer, 1));
}

/* Spinning wakes soonest but holds a core that others could use, so long work is slept through. */
static bool wait_for_queue(Arena *arena, bool for_launches) {
    GpuArena *own = (GpuArena *)arena;
    Gpu *gpu = gpu_of(arena);
    double began = sw_now();
    if (!sw_enter_gpu(gpu)) return false;
    bool done = for_launches && own->last_wait > LONGEST_SPIN
                    ? CUDA(gpu, cuEventRecord, own->alarm, own->stream) && CUDA(gpu, cuEventSynchronize, own->alarm)
                    : CUDA(gpu, cuStreamSynchronize, own->stream);
    if (for_launches) own->last_wait = sw_now() - began;
    return sw_leave_gpu(gpu, done);
}

static bool read_timer(Arena *arena, int32_t timer, double *seconds) {
    Gpu *gpu = gpu_of(arena);
    const Handle *events = ((GpuArena *)arena)->events[timer];
    float milliseconds = 0;
    bool read =
        sw_enter_gpu(gpu) && sw_leave_gpu(gpu, CUDA(gpu, cuEventElapsedTime, &milliseconds, events[0], events[1]));
    *seconds = milliseconds / 1e3;
    return read;
}

const DeviceApi sw_cuda_api = {
    .installed_bytes = sizeof(Gpu),
    .arena_bytes = sizeof(GpuArena),
    .install = sw_install_on_gpu,
    .uninstall = sw_uninstall_from_gpu,
    .open_arena = open_arena,
    .close_arena = close_arena,
    .allocate = allocate,
    .grow_staging = grow_staging,
    .copy = copy,
    .submit = submit,
    .wait = wait_for_queue,
    .read_timer = read_timer,
};
