#include "program.h"

#include <dlfcn.h>

const Kind *const sw_kinds[KINDS] = {&sw_cpu, &sw_ort, &sw_cuda, &sw_opencl};
Hooks sw_hooks;

int sw_kind_named(const char *name) {
    int kind = name ? KINDS - 1 : -1;
    while (kind >= 0 && strcmp(sw_kinds[kind]->name, name)) kind--;
    return kind;
}

Program *sw_open_program(const Kind *kind, const Source *source, const Json *record) {
    Program *program = sw_allocate(1, kind->program_bytes);
    if (!program) return NULL;
    *program = (Program){kind, .source = source, .record = record, .units = sw_json_get(record, "supported")->count};
    return kind->open(program) ? program : (sw_close_program(program), NULL);
}

void sw_close_program(Program *program) {
    if (!program) return;
    program->kind->close(program);
    sw_free_region(&program->region);
    free(program);
}

bool sw_bad_record(const Program *program) {
    Message cause = {""};
    sw_append(&cause, "its record of the %s code is not valid", program->kind->name);
    return sw_damaged(program->source, "manifest.json", cause.text);
}

bool sw_check_version(const Program *program, int64_t newest) {
    int64_t version = sw_size_of(program->record, "version");
    return version <= newest ||
           sw_fail(SLICEWRIGHT_BAD_BUNDLE,
                   "%s holds %s code of format version %jd, newer than version %jd, which this Slicewright reads. "
                   "Upgrade Slicewright, or compile the model again.",
                   program->source->folder, program->kind->name, (intmax_t)version, (intmax_t)newest);
}

int32_t sw_slot(const Program *program, const char *name) {
    const Json *found = sw_json_get(program->slots, name);
    return found->key ? found - program->slots->items : -1;
}

bool sw_accepts(Program *program, const Processor *processor, int64_t unit) {
    if (!sw_json_is(sw_json_at(sw_json_get(program->record, "supported"), unit), "true"))
        return sw_fail(SLICEWRIGHT_BAD_BUNDLE, "The bundle has no %s code for these layers.", program->kind->name);
    return !program->kind->accepts || program->kind->accepts(program, processor, unit);
}

Executor *sw_new_executor(Program *program, const Processor *processor) {
    Executor *executor = sw_allocate(1, program->kind->executor_bytes);
    if (!executor) return NULL;
    *executor = (Executor){.program = program, .processor = *processor};
    Processor *own = &executor->processor;
    Region *region = &executor->region;
    const char *provider = processor->provider;
    bool copied = (own->name = sw_take_text(region, processor->name, strlen(processor->name))) &&
                  (!provider || (own->provider = sw_take_text(region, provider, strlen(provider)))) &&
                  TAKE(region, own->cores, own->core_count);
    if (copied && own->core_count) memcpy((void *)own->cores, processor->cores, own->core_count * sizeof *own->cores);
    return copied && program->kind->start(executor) ? executor : (sw_free_executor(executor), NULL);
}

void sw_free_executor(Executor *executor) {
    if (!executor) return;
    executor->program->kind->finish(executor);
    sw_free_region(&executor->region);
    free(executor);
}

Memory *sw_new_memory(Program *program, int32_t device) {
    Memory *memory = sw_allocate(1, program->kind->memory_bytes);
    if (!memory) return NULL;
    *memory = (Memory){.program = program, .device = device};
    return program->kind->prepare(memory) ? memory : (sw_free_memory(memory), NULL);
}

void sw_free_memory(Memory *memory) {
    if (!memory) return;
    memory->program->kind->discard(memory);
    free(memory);
}

void *sw_open_library(const Kind *kind, const char *chosen, const char *variable, const char *usual) {
    Message found = {""};
    const char *path = chosen ? chosen : variable ? secure_getenv(variable) : NULL;
    if ((!path || !*path) && sw_hooks.find_library) sw_hooks.find_library(kind->name, &found);
    return dlopen(path && *path ? path : *found.text ? found.text : usual, RTLD_NOW | RTLD_NODELETE);
}
