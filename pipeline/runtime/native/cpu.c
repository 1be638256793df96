/* Runs a bundle's CPU libraries on the driver. bundle/cpu_record.py describes the record. */
#include "cpu.h"

#include <dlfcn.h>
#include <stdio.h>

#define VERSION 2

static void *open_library(const Source *source, const char *name) {
    const Mapping *checked = sw_map(source, name);
    if (!checked) return NULL;
    sw_unmap(checked);
    void *library = dlopen(sw_path(source, name).text, RTLD_NOW);
    if (!library)
        sw_fail(SLICEWRIGHT_BAD_BUNDLE, "The code in %s cannot be loaded on this machine: %s", source->folder,
                dlerror());
    return library;
}

static bool open_program(Program *program) {
    CpuProgram *cpu = (CpuProgram *)program;
    const Json *record = program->record;
    const char *instruction_set = sw_text_of(record, "instruction_set");
    if (!sw_check_version(program, VERSION)) return false;
    cpu->is_version_1 = sw_size_of(record, "version") == 1;
    cpu->library_names = sw_json_get(record, "libraries");
    cpu->arena_bytes = sw_size_of(record, "memory_bytes");
    cpu->scratch_bytes = sw_size_of(record, "scratch_bytes");
    program->slots = sw_json_get(record, "tensors");
    cpu->placements = sw_read_placements(&program->region, program->slots, cpu->arena_bytes);
    if (!instruction_set || !cpu->placements || cpu->scratch_bytes < 0 || !cpu->library_names->count ||
        !sw_read_cpu_tensors(cpu))
        return sw_bad_record(program);
    if (!sw_has_instructions(instruction_set))
        return sw_fail(SLICEWRIGHT_BAD_BUNDLE,
                       "%s was compiled for %s, which this CPU lacks. "
                       "Compile it again on this machine, or for it with a --platform file.",
                       program->source->folder, instruction_set);
    if (!(cpu->weights = sw_map(program->source, sw_text_of(record, "weights")))) return false;
    if (!TAKE(&program->region, cpu->libraries, cpu->library_names->count)) return false;
    for (int32_t i = 0; i < cpu->library_names->count; i++)
        if (!(cpu->libraries[i] = open_library(program->source, sw_json_text(&cpu->library_names->items[i]))))
            return false;
    return true;
}

static void close_program(Program *program) {
    CpuProgram *cpu = (CpuProgram *)program;
    for (int32_t i = 0; cpu->libraries && i < cpu->library_names->count && cpu->libraries[i]; i++)
        dlclose(cpu->libraries[i]);
    sw_unmap(cpu->weights);
    sw_free_idle_arenas(); /* they may be larger than any other model needs */
}

static bool start(Executor *executor) {
    CpuExecutor *own = (CpuExecutor *)executor;
    const CpuProgram *cpu = (CpuProgram *)executor->program;
    if (executor->processor.threads < 1 || executor->processor.core_count < 1)
        return sw_fail(SLICEWRIGHT_BAD_ARGUMENT, "%s has no cores.", executor->processor.name);
    const Json *named = sw_json_get(cpu->library_names, executor->processor.name);
    own->library = cpu->libraries[named->key ? named - cpu->library_names->items : 0];
    if (cpu->is_version_1 ? !sw_find_own_driver(own) : !(own->run_units = dlsym(own->library, "slicewright_units")))
        return sw_bad_record(executor->program);
    return TAKE(&executor->region, own->slices, cpu->program.units) &&
           (own->crew = sw_join_crew(&executor->processor));
}

static void finish(Executor *executor) {
    sw_close_own_driver((CpuExecutor *)executor);
    sw_leave_crew(((CpuExecutor *)executor)->crew);
}

static void clear(Memory *memory) {
    ((CpuMemory *)memory)->request.stopped = 0;
    if (((CpuMemory *)memory)->arena.data) sw_return_arena(&((CpuMemory *)memory)->arena);
}

static void discard(Memory *memory) {
    clear(memory);
    free(((CpuMemory *)memory)->bases), free(((CpuMemory *)memory)->values);
}

static bool write_tensor(Memory *memory, int32_t slot, const View *source) {
    View target;
    sw_view_cpu_tensor(memory, slot, &target);
    return (source->tensor.data == target.tensor.data && source->lasts) ||
           sw_copy(&target, source); /* it may be in place */
}

/* The library's function for these units, if they were a slice of the plan when it was exported. */
static SliceFunction find_slice(CpuExecutor *own, int64_t start, int64_t end) {
    pthread_mutex_lock(&sw_lists);
    bool unseen = !own->slices[start].end;
    SliceFunction function = own->slices[start].end == end ? own->slices[start].function : NULL;
    pthread_mutex_unlock(&sw_lists);
    if (!unseen) return function;
    char symbol[64];
    snprintf(symbol, sizeof symbol, "slicewright_slice_%jd_%jd", (intmax_t)start, (intmax_t)end);
    function = dlsym(own->library, symbol);
    pthread_mutex_lock(&sw_lists);
    own->slices[start].function = function, own->slices[start].end = end;
    pthread_mutex_unlock(&sw_lists);
    return function;
}

static int64_t run_units(Executor *executor, Memory *memory, const Run *run) {
    CpuExecutor *own = (CpuExecutor *)executor;
    const CpuProgram *cpu = (CpuProgram *)executor->program;
    Turn turn = {.crew = own->crew, .has_own_threads = cpu->is_version_1};
    int64_t unit = run->start, scratch_bytes = ((CpuMemory *)memory)->scratch_bytes;
    do {
        SliceFunction slice = cpu->is_version_1 ? NULL : find_slice(own, unit, run->end);
        if (!sw_take_turn(&turn, scratch_bytes)) return -1;
        Call call = {sw_run_tables, turn.pool, &((CpuMemory *)memory)->request, turn.scratch.data,
                     scratch_bytes, run->stop, &turn.yield_at,                  run->seconds};
        if (cpu->is_version_1) unit = sw_run_own_driver(own, &call, unit, run->end);
        else unit = slice ? slice(&call) : own->run_units(&call, unit, run->end);
        sw_end_turn(&turn);
    } while (unit >= 0 && unit < run->end && !sw_is_set(run->stop));
    if (unit < 0 && unit != INT64_MIN)
        sw_fail(SLICEWRIGHT_BAD_INDEX, "An index is out of range in or after layer '%s'.",
                sw_json_text(sw_json_at(sw_json_get(cpu->program.record, "unit_names"), -1 - unit)));
    return MAX(unit, -1);
}

/* For the engine and the tuner, which steer a run through it. */
FOR_PYTHON Request *sw_cpu_request(Memory *memory) { return &((CpuMemory *)memory)->request; }

const Kind sw_cpu = {
    .name = "cpu",
    .program_bytes = sizeof(CpuProgram),
    .executor_bytes = sizeof(CpuExecutor),
    .memory_bytes = sizeof(CpuMemory),
    .open = open_program,
    .close = close_program,
    .start = start,
    .finish = finish,
    .prepare = sw_prepare_cpu_memory,
    .clear = clear,
    .discard = discard,
    .write = write_tensor,
    .view = sw_view_cpu_tensor,
    .run = run_units,
};
