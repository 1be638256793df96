/* The entry points of a stand-alone kernel: see kernel.h. A generated file includes this one after it defines

   ARGUMENTS, BUFFERS and STEPS   how many there are
   buffer_offsets[]               where each private buffer lies in the workspace
   JOB_BYTES                      the room before the first of them
   SCRATCH_START, SCRATCH_BYTES   where the threads' own memory starts, and how much each has
   FIXED_FILTERS                  whether argument 1, and with it unit 0, may be left out
   SUPPORTED                      whether this CPU has the instructions

   and the driver's tables, whose steps all take one operand: the array `pointers` below. */
#include "kernel.h"
#include "float_mode.h"

#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>

#define HUGE_PAGE (2 << 20)

/* The start of a workspace. */
typedef struct {
    char *pointers[ARGUMENTS + BUFFERS];
    int32_t first_unit;
    _Atomic uint32_t joined;
    struct {
        _Alignas(64) _Atomic uint32_t taken, done;
    } progress[STEPS];
} Job;
_Static_assert(sizeof(Job) <= JOB_BYTES, "the job overlaps the first buffer");

struct SlicewrightKernel {
    Pool *pool;
    Request request;
    int has_filters;
};

int64_t slicewright_kernel_workspace(int32_t threads) { return SCRATCH_START + threads * SCRATCH_BYTES; }

void slicewright_kernel_begin(void *workspace, void *const *arguments) {
    Job *job = workspace;
    *job = (Job){.first_unit = FIXED_FILTERS && !arguments[1]};
    for (int i = 0; i < ARGUMENTS; i++) job->pointers[i] = arguments[i];
    for (int i = 0; i < BUFFERS; i++) job->pointers[ARGUMENTS + i] = (char *)workspace + buffer_offsets[i];
}

void slicewright_kernel_join(void *workspace) {
    Job *job = workspace;
    char *scratch = (char *)workspace + SCRATCH_START + atomic_fetch_add(&job->joined, 1) * SCRATCH_BYTES;
    char *operand = workspace;
    FloatMode mode = swap_float_mode(KERNEL_FLOAT_MODE);
    for (uint32_t i = unit_starts[job->first_unit], task; i < STEPS; i++) {
        while ((task = atomic_fetch_add(&job->progress[i].taken, 1)) < steps[i].tasks) {
            steps[i].function(&operand, scratch, task);
            atomic_fetch_add(&job->progress[i].done, 1);
        }
        while (atomic_load(&job->progress[i].done) < steps[i].tasks) sched_yield();
    }
    swap_float_mode(mode);
}

SlicewrightKernel *slicewright_kernel_open(const int32_t *cores, int32_t count) {
    int32_t allowed[MOST_LANES];
    cpu_set_t mask;
    if (!cores && !sched_getaffinity(0, sizeof mask, &mask)) {
        cores = allowed, count = 0;
        for (int32_t core = 0; core < CPU_SETSIZE && count < MOST_LANES; core++)
            if (CPU_ISSET(core, &mask)) allowed[count++] = core;
    }
    if (!cores || count < 1 || !(SUPPORTED)) return NULL;
    size_t bytes = (slicewright_kernel_workspace(count + 1) / HUGE_PAGE + 1) * HUGE_PAGE;
    SlicewrightKernel *kernel = calloc(1, sizeof *kernel);
    if (kernel && (kernel->request.arena = aligned_alloc(HUGE_PAGE, bytes))) {
        madvise(kernel->request.arena, bytes, MADV_HUGEPAGE);
        kernel->pool = sw_open_pool(cores, count, count);
        if (kernel->pool) return kernel;
    }
    slicewright_kernel_close(kernel);
    return NULL;
}

int slicewright_kernel_run(SlicewrightKernel *kernel, void *const *arguments) {
    for (int i = 0; i < ARGUMENTS; i++)
        if (!arguments[i] && !(i == 1 && kernel->has_filters)) return 1 + i;
    Job *job = (Job *)kernel->request.arena;
    slicewright_kernel_begin(job, arguments);
    Call call = {NULL, kernel->pool, &kernel->request, kernel->request.arena + SCRATCH_START, SCRATCH_BYTES};
    sw_run_tables(&call, &(Tables){operands, steps, unit_starts}, job->first_unit, 2);
    kernel->has_filters = FIXED_FILTERS;
    return 0;
}

void slicewright_kernel_close(SlicewrightKernel *kernel) {
    if (!kernel) return;
    if (kernel->pool) sw_close_pool(kernel->pool);
    free(kernel->request.arena);
    free(kernel);
}
