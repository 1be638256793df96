/* ONNX Runtime as a processor. bundle/ort_record.py describes the record. */
#include "ort.h"

/* A tensor in either form or in both. Each is made from the other when it is first needed. */
typedef struct {
    bool is_set, owns_tensor, has_tensor;
    Tensor tensor;
    OrtValue *value;
} Slot;

typedef struct {
    Memory memory;
    Slot *slots;
    int forks;
} OrtMemory;

/* The graph's inputs and outputs, as the object that `sw_slot` looks into. */
static bool name_slots(OrtProgram *ort) {
    Json *slots;
    Region *region = &ort->program.region;
    if (!TAKE(region, slots, 1) || !TAKE(region, slots->items, ort->graph.types.count)) return false;
    slots->type = JSON_OBJECT, slots->count = ort->graph.types.count;
    for (int32_t i = 0; i < slots->count; i++) slots->items[i].key = ort->graph.types.items[i].name;
    return (ort->program.slots = slots);
}

static bool open_program(Program *program) {
    OrtProgram *ort = (OrtProgram *)program;
    const char *graph = sw_text_of(program->record, "graph"), *weights = sw_text_of(program->record, "weights");
    if ((ort->units = sw_json_get(program->record, "units"))->count != program->units) return sw_bad_record(program);
    if (!(ort->file = sw_map(program->source, graph)) ||
        (weights && !(ort->weights = sw_map(program->source, weights))))
        return false;
    if (!sw_read_onnx(&program->region, (Span){ort->file->data, ort->file->size}, &ort->graph))
        return sw_damaged(program->source, graph, "it is not ONNX");
    return name_slots(ort);
}

static void close_program(Program *program) {
    OrtProgram *ort = (OrtProgram *)program;
    for (Session *session = ort->sessions, *next; session; session = next) {
        next = session->next;
        sw_drop_session(session);
    }
    sw_unmap(ort->file);
    sw_unmap(ort->weights);
}

/* Whether the provider is there and takes every node of the unit, handing none back to the CPU. */
static bool accepts(Program *program, const Processor *processor, int64_t unit) {
    if (!sw_open_ort(program, processor)) return false;
    Session *session = sw_take_session((OrtProgram *)program, processor, unit, unit + 1, program->units == 1);
    if (session) sw_drop_session(session);
    return session;
}

static bool start(Executor *executor) { return sw_open_ort(executor->program, &executor->processor); }

static void finish(Executor *executor) { (void)executor; }

static void empty(const OrtMemory *memory, Slot *slot) {
    if (slot->value && memory->forks == sw_forks) ORT.ReleaseValue(slot->value);
    if (slot->owns_tensor) sw_free_tensor(&slot->tensor);
    *slot = (Slot){0};
}

static void clear(Memory *memory) {
    OrtMemory *own = (OrtMemory *)memory;
    for (int32_t i = 0; own->slots && i < memory->program->slots->count; i++) empty(own, &own->slots[i]);
    own->forks = sw_forks;
}

static bool prepare(Memory *memory) {
    OrtMemory *own = (OrtMemory *)memory;
    if (own->forks != sw_forks) clear(memory);
    return own->slots || (own->slots = sw_allocate(memory->program->slots->count, sizeof *own->slots));
}

static void discard(Memory *memory) {
    clear(memory);
    free(((OrtMemory *)memory)->slots);
}

static bool write_tensor(Memory *memory, int32_t number, const View *source) {
    Slot *slot = &((OrtMemory *)memory)->slots[number];
    const Tensor *tensor = &source->tensor;
    empty((OrtMemory *)memory, slot);
    slot->owns_tensor = !source->lasts || source->strides || !sw_is_numeric(tensor->type) || !tensor->data ||
                        (uintptr_t)tensor->data % sw_type_bytes(tensor->type);
    if (!slot->owns_tensor) slot->tensor = *tensor;
    return slot->is_set = slot->has_tensor = !slot->owns_tensor || sw_clone(&slot->tensor, source);
}

static bool fail_for_lack(const Memory *memory, int32_t number) {
    return sw_fail(SLICEWRIGHT_BAD_ARGUMENT, "Tensor '%s' has no value.", memory->program->slots->items[number].key);
}

static bool view_tensor(Memory *memory, int32_t number, View *view) {
    Slot *slot = &((OrtMemory *)memory)->slots[number];
    if (!slot->is_set) return fail_for_lack(memory, number);
    if (!slot->has_tensor && !(slot->has_tensor = slot->owns_tensor = sw_from_ort(slot->value, &slot->tensor, true)))
        return false;
    *view = (View){.tensor = slot->tensor};
    return true;
}

static bool explain_failure(const Session *session) {
    const char *cause = slicewright_error();
    /* Shapes and types were checked before, so on the CPU only the inputs' values can be at fault. */
    int code = strcasestr(cause, "out of data bounds") || strcasestr(cause, "out of range") ? SLICEWRIGHT_BAD_INDEX
               : strcmp(session->provider, CPU_PROVIDER)                                    ? SLICEWRIGHT_ORT_FAILED
                                                                                            : SLICEWRIGHT_BAD_ARGUMENT;
    return sw_fail(code, "ONNX Runtime failed in %s: %s", session->label.text, cause);
}

static OrtValue *make_value(const OrtMemory *memory, int32_t slot) {
    const OrtProgram *ort = (OrtProgram *)memory->memory.program;
    const Tensor *tensor = &memory->slots[slot].tensor;
    if (tensor->type != SLICEWRIGHT_SEQUENCE || sw_elements(tensor)) return sw_to_ort(tensor);
    return sw_empty_sequence(&ort->program, sw_sequence_type(&ort->graph.types.items[slot]));
}

/* `names` and `values` have room for the session's inputs and outputs. */
static bool run_session(const Session *session, OrtMemory *memory, const char **names, OrtValue **values) {
    const Names *inputs = &session->cut.inputs, *outputs = &session->cut.outputs;
    size_t given = 0;
    for (size_t i = 0; i < inputs->count; i++) {
        Slot *slot = &memory->slots[session->slots[i]];
        if (!slot->is_set) return fail_for_lack(&memory->memory, session->slots[i]);
        if (!slot->value && slot->tensor.type == SLICEWRIGHT_NONE) continue; /* an optional input that is left out */
        if (!slot->value && !(slot->value = make_value(memory, session->slots[i]))) return explain_failure(session);
        names[given] = inputs->items[i], values[given++] = slot->value;
    }
    if (!sw_ort_ok(
            ORT.Run(session->handle, NULL, names, values, given, outputs->items, outputs->count, values + given)))
        return explain_failure(session);
    for (size_t i = 0; i < outputs->count; i++) {
        Slot *slot = &memory->slots[session->slots[inputs->count + i]];
        empty(memory, slot);
        *slot = (Slot){.is_set = true, .value = values[given + i]};
    }
    return true;
}

static bool run_range(Executor *executor, Memory *memory, int64_t start, int64_t end, bool runs_alone,
                      double *seconds) {
    Session *session = sw_take_session((OrtProgram *)executor->program, &executor->processor, start, end, runs_alone);
    if (!session) return false;
    size_t count = session->cut.inputs.count + session->cut.outputs.count;
    const char **names = sw_allocate(count, sizeof *names);
    OrtValue **values = sw_allocate(count, sizeof *values);
    double began = seconds ? sw_now() : 0;
    bool ran = names && values && run_session(session, (OrtMemory *)memory, names, values);
    if (seconds) seconds[start] += sw_now() - began;
    free(names), free(values);
    sw_drop_session(session);
    return ran;
}

/* A run that may be stopped or is timed goes unit by unit. Any other is one session, which fuses more. */
static int64_t run_units(Executor *executor, Memory *memory, const Run *run) {
    cpu_set_t before;
    bool moved = sw_move_to(&executor->processor, &before), whole = !run->stop && !run->seconds;
    int64_t unit = run->start;
    while (unit >= 0 && unit < run->end && !sw_is_set(run->stop)) {
        int64_t end = whole ? run->end : unit + 1;
        unit = run_range(executor, memory, unit, end, whole, run->seconds) ? end : -1;
    }
    if (moved) sw_move_back(&before);
    return unit;
}

const Kind sw_ort = {
    .name = "ort",
    .runs_nodes = true,
    .program_bytes = sizeof(OrtProgram),
    .executor_bytes = sizeof(Executor),
    .memory_bytes = sizeof(OrtMemory),
    .open = open_program,
    .close = close_program,
    .accepts = accepts,
    .start = start,
    .finish = finish,
    .prepare = prepare,
    .clear = clear,
    .discard = discard,
    .write = write_tensor,
    .view = view_tensor,
    .run = run_units,
};
