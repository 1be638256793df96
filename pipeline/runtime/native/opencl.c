/* Runs a bundle's OpenCL kernels. Each launch has a kernel object of its own, whose arguments are set once for a layout. */
#include "opencl.h"

typedef struct {
    Arena arena;
    Object queue, buffer;
    Object *kernels; /* by launch */
    Object *parts;   /* the sub-buffers of all launches' arguments, in order */
    size_t part_count;
    Object last, timers[MOST_TIMERS][2]; /* events: the last launch's, and those of each timer's first and last */
} OpenclArena;

static Opencl *opencl_of(const Arena *arena) { return (Opencl *)arena->installed; }

static bool make_kernel(OpenclArena *own, const Launch *launch, Object *kernel) {
    Opencl *cl = opencl_of(&own->arena);
    size_t most;
    if (!MAKE(*kernel, cl, clCreateKernel, cl->program, cl->installed.archive->kernels[launch->kernel].name) ||
        !OPENCL(cl, clGetKernelWorkGroupInfo, *kernel, cl->device, CL_KERNEL_WORK_GROUP_SIZE, sizeof most, &most, NULL))
        return false;
    if ((size_t)launch->threads > most)
        return sw_fail(SLICEWRIGHT_DEVICE_FAILED,
                       "%s allows %zu threads in a work-group, and the bundle needs %jd. "
                       "Compile the model on the machine that has this device.",
                       cl->name, most, (intmax_t)launch->threads);
    return true;
}

static bool set_arguments(OpenclArena *own, const Launch *launch, Object *kernel) {
    Opencl *cl = opencl_of(&own->arena);
    for (int32_t i = 0; i < launch->size_count; i++)
        if (!OPENCL(cl, clSetKernelArg, *kernel, launch->argument_count + i, sizeof *launch->sizes, &launch->sizes[i])) return false;
    for (int32_t i = 0; i < launch->argument_count; i++) {
        const Argument *argument = &launch->arguments[i];
        Object parent = argument->in_weights ? cl->weights : own->buffer, *part = &own->parts[own->part_count];
        size_t region[] = {argument->offset, argument->bytes};
        if (!MAKE(*part, cl, clCreateSubBuffer, parent, 0, CL_BUFFER_CREATE_TYPE_REGION, region)) return false;
        own->part_count++;
        if (!OPENCL(cl, clSetKernelArg, *kernel, i, sizeof *part, part)) return false;
    }
    return true;
}

static void release_parts(OpenclArena *own) {
    while (own->part_count) opencl_of(&own->arena)->clReleaseMemObject(own->parts[--own->part_count]);
}

static bool bind(Arena *arena) {
    OpenclArena *own = (OpenclArena *)arena;
    release_parts(own);
    for (int64_t i = 0; i < arena->installed->archive->launch_count; i++)
        if (arena->layout.launches[i].blocks && !set_arguments(own, &arena->layout.launches[i], &own->kernels[i])) return false;
    return true;
}

/* Drivers allocate at the first use, which is the write of the status word. */
static bool allocate(Arena *arena) {
    OpenclArena *own = (OpenclArena *)arena;
    Opencl *cl = opencl_of(arena);
    release_parts(own);
    if (own->buffer) cl->clReleaseMemObject(own->buffer);
    return MAKE(own->buffer, cl, clCreateBuffer, cl->context, CL_MEM_READ_WRITE, arena->capacity, NULL);
}

static bool copy(Arena *arena, int64_t offset, char *staged, size_t bytes, bool up) {
    OpenclArena *own = (OpenclArena *)arena;
    Opencl *cl = opencl_of(arena);
    return up ? OPENCL(cl, clEnqueueWriteBuffer, own->queue, own->buffer, false, offset, bytes, staged, 0, NULL, NULL)
              : OPENCL(cl, clEnqueueReadBuffer, own->queue, own->buffer, true, offset, bytes, staged, 0, NULL, NULL);
}

static bool open_arena(Arena *arena) {
    OpenclArena *own = (OpenclArena *)arena;
    Opencl *cl = opencl_of(arena);
    const Archive *archive = cl->installed.archive;
    size_t arguments = 0;
    for (int64_t i = 0; i < archive->launch_count; i++) arguments += archive->typical.launches[i].argument_count;
    bool made = (own->kernels = sw_allocate(archive->launch_count, sizeof(Object))) &&
                (own->parts = sw_allocate(arguments, sizeof(Object))) &&
                MAKE(own->queue, cl, clCreateCommandQueue, cl->context, cl->device, CL_QUEUE_PROFILING_ENABLE);
    for (int64_t i = 0; made && i < archive->launch_count; i++)
        made = make_kernel(own, &archive->typical.launches[i], &own->kernels[i]);
    return made;
}

static void keep_event(const Opencl *cl, Object *place, Object event) {
    if (event) cl->clRetainEvent(event);
    if (*place) cl->clReleaseEvent(*place);
    *place = event;
}

static void close_arena(Arena *arena) {
    OpenclArena *own = (OpenclArena *)arena;
    Opencl *cl = opencl_of(arena);
    if (own->queue) cl->clFinish(own->queue);
    keep_event(cl, &own->last, NULL);
    for (int i = 0; i < 2 * MOST_TIMERS; i++) keep_event(cl, &own->timers[i / 2][i % 2], NULL);
    for (int64_t i = 0; own->kernels && i < cl->installed.archive->launch_count && own->kernels[i]; i++)
        cl->clReleaseKernel(own->kernels[i]);
    release_parts(own);
    if (own->buffer) cl->clReleaseMemObject(own->buffer);
    if (own->queue) cl->clReleaseCommandQueue(own->queue);
    free(own->kernels), free(own->parts), free(arena->staging);
}

static bool grow_staging(Arena *arena, size_t bytes) {
    free(arena->staging);
    return (arena->staging = sw_allocate(bytes, 1));
}

static bool submit(Arena *arena, int64_t first, int64_t end, int32_t repeats, int32_t timer) {
    OpenclArena *own = (OpenclArena *)arena;
    Opencl *cl = opencl_of(arena);
    if (timer >= 0) keep_event(cl, &own->timers[timer][0], NULL);
    for (int64_t count = end - first, i = 0; i < count * repeats; i++) {
        int64_t number = first + i % count;
        const Launch *launch = &arena->layout.launches[number];
        if (!launch->blocks) continue;
        size_t group = launch->threads, all = launch->blocks * group;
        Object event;
        if (!OPENCL(cl, clEnqueueNDRangeKernel, own->queue, own->kernels[number], 1, NULL, &all, &group, 0, NULL,
                    &event))
            return false;
        keep_event(cl, &own->last, event);
        if (timer >= 0 && !own->timers[timer][0]) keep_event(cl, &own->timers[timer][0], event);
        cl->clReleaseEvent(event);
    }
    if (timer >= 0) keep_event(cl, &own->timers[timer][1], own->last);
    return true;
}

static bool wait_for_queue(Arena *arena, bool for_launches) {
    OpenclArena *own = (OpenclArena *)arena;
    Opencl *cl = opencl_of(arena);
    /* Unlike clFinish, the wait for an event reports a kernel that failed. */
    return OPENCL(cl, clFinish, own->queue) && (!for_launches || !own->last || OPENCL(cl, clWaitForEvents, 1, &own->last));
}

static bool read_timer(Arena *arena, int32_t timer, double *seconds) {
    Opencl *cl = opencl_of(arena);
    const Object *events = ((OpenclArena *)arena)->timers[timer];
    uint64_t began = 0, ended = 0;
    if (!events[0]) return *seconds = 0, true; /* its tensors were empty */
    bool read =
        OPENCL(cl, clGetEventProfilingInfo, events[0], CL_PROFILING_COMMAND_START, sizeof began, &began, NULL) &&
        OPENCL(cl, clGetEventProfilingInfo, events[1], CL_PROFILING_COMMAND_END, sizeof ended, &ended, NULL);
    *seconds = (int64_t)(ended - began) * 1e-9;
    return read;
}

const DeviceApi sw_opencl_api = {
    .installed_bytes = sizeof(Opencl),
    .arena_bytes = sizeof(OpenclArena),
    .install = sw_install_on_opencl,
    .uninstall = sw_uninstall_from_opencl,
    .open_arena = open_arena,
    .close_arena = close_arena,
    .allocate = allocate,
    .bind = bind,
    .grow_staging = grow_staging,
    .copy = copy,
    .submit = submit,
    .wait = wait_for_queue,
    .read_timer = read_timer,
};
