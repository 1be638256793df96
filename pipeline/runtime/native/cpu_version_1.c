/* Runs the CPU libraries of format version 1, whose tables only their own driver can see. */
#include <dlfcn.h>

#include "cpu.h"

bool sw_find_own_driver(CpuExecutor *executor) {
    OwnDriver *own = &executor->own;
    return (own->open = dlsym(executor->library, "slicewright_open")) &&
           (own->run = dlsym(executor->library, "slicewright_run")) &&
           (own->close = dlsym(executor->library, "slicewright_close"));
}

static bool start_threads(CpuExecutor *executor, int64_t scratch_bytes) {
    OwnDriver *own = &executor->own;
    const Processor *processor = &executor->executor.processor;
    if (own->pool && own->forks == sw_forks) return true;
    if (!sw_reserve(&own->scratch, scratch_bytes * (processor->threads + 1))) return false;
    own->pool = own->open(processor->cores, processor->threads, own->scratch.data, scratch_bytes);
    own->forks = sw_forks;
    return own->pool ||
           sw_fail(SLICEWRIGHT_SYSTEM_FAILED, "The system refused to start %d threads. Use fewer.", processor->threads);
}

int64_t sw_run_own_driver(CpuExecutor *executor, const Call *call, int64_t start, int64_t end) {
    OwnDriver *own = &executor->own;
    if (!start_threads(executor, call->scratch_bytes)) return INT64_MIN;
    /* That driver watches no clock, so the turn can only end between units. */
    while (start < end) {
        int64_t reached = own->run(own->pool, call->request, start, start + 1, call->stop, call->seconds);
        if (reached != ++start || (*call->yield_at && sw_now() > *call->yield_at)) return reached;
    }
    return end;
}

void sw_close_own_driver(CpuExecutor *executor) {
    if (executor->own.pool) executor->own.close(executor->own.pool);
    sw_free_pages(&executor->own.scratch);
}
