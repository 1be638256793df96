#include "bundle.h"

Workspace *sw_new_workspace(Variant *variant) {
    Workspace *workspace = sw_allocate(1, sizeof *workspace);
    if (!workspace) return NULL;
    workspace->variant = variant;
    if (TAKE(&workspace->region, workspace->held, variant->tensor_count) &&
        TAKE(&workspace->region, workspace->inputs, variant->inputs.count))
        return workspace;
    sw_free_workspace(workspace);
    return NULL;
}

void sw_free_workspace(Workspace *workspace) {
    for (int i = 0; i < workspace->memory_count; i++) sw_free_memory(workspace->memories[i].memory);
    sw_free_region(&workspace->region);
    free(workspace);
}

void sw_end_request(Workspace *workspace) {
    memset(workspace->held, 0, workspace->variant->tensor_count * sizeof *workspace->held);
    for (int i = 0; i < workspace->memory_count; i++) {
        Memory *memory = workspace->memories[i].memory;
        memory->program->kind->clear(memory);
    }
}

void sw_begin_request(Workspace *workspace, const Tensor *inputs) {
    const Numbers *numbers = &workspace->variant->inputs;
    sw_end_request(workspace);
    for (int32_t i = 0; i < numbers->count; i++) {
        workspace->inputs[i] = inputs[i];
        workspace->held[numbers->items[i]].given = &workspace->inputs[i];
    }
}

/* The number of the memory, which is made on first use, or -1. */
static int find_memory(Workspace *workspace, Program *program, int32_t device) {
    const Variant *variant = workspace->variant;
    if (!program->kind->has_devices) device = 0;
    for (int i = 0; i < workspace->memory_count; i++) {
        Memory *memory = workspace->memories[i].memory;
        if (memory->program == program && memory->device == device) return i;
    }
    if (workspace->memory_count == COUNT(workspace->memories))
        return sw_fail(SLICEWRIGHT_DEVICE_FAILED, "A request uses too many devices."), -1;
    int32_t *slots;
    Memory *memory = TAKE(&workspace->region, slots, variant->tensor_count) ? sw_new_memory(program, device) : NULL;
    if (!memory) return -1;
    memory->workspace = workspace;
    for (int32_t i = 0; i < variant->tensor_count; i++) slots[i] = sw_slot(program, variant->tensors[i].info.name);
    workspace->memories[workspace->memory_count].memory = memory;
    workspace->memories[workspace->memory_count].slots = slots;
    return workspace->memory_count++;
}

bool sw_view(Workspace *workspace, int32_t tensor, View *view) {
    const struct Held *held = &workspace->held[tensor];
    const NamedTensor *named = &workspace->variant->tensors[tensor];
    if (held->home) {
        Memory *home = held->home;
        int32_t slot = workspace->memories[find_memory(workspace, home->program, home->device)].slots[tensor];
        return slot < 0 ? sw_bad_record(home->program) : home->program->kind->view(home, slot, view);
    }
    *view = (View){.tensor = held->given ? *held->given : named->info, .lasts = true};
    return held->given || named->is_constant ||
           sw_fail(SLICEWRIGHT_BAD_ARGUMENT, "Tensor '%s' has not been made.", named->info.name);
}

Memory *sw_hand_over(Workspace *workspace, Program *program, int32_t device, int64_t start, int64_t end) {
    const Variant *variant = workspace->variant;
    int number = find_memory(workspace, program, device);
    Memory *memory = number < 0 ? NULL : workspace->memories[number].memory;
    if (!memory || !program->kind->prepare(memory)) return NULL;
    for (const Unit *unit = variant->units + start; unit < variant->units + end; unit++)
        for (int32_t i = 0; i < unit->inputs.count; i++) {
            int32_t tensor = unit->inputs.items[i], slot = workspace->memories[number].slots[tensor];
            struct Held *held = &workspace->held[tensor];
            if (variant->tensors[tensor].maker >= start || held->home == memory || held->copies >> number & 1) continue;
            View view;
            if (slot < 0) return sw_bad_record(program), NULL;
            if (!sw_view(workspace, tensor, &view) || !program->kind->write(memory, slot, &view)) return NULL;
            held->copies |= 1ull << number;
        }
    return memory;
}

int64_t sw_run(Executor *executor, Memory *memory, int64_t start, int64_t end, const int32_t *stop, double *seconds) {
    const Program *program = executor->program;
    if (memory->program != program || start < 0 || start > end || end > program->units)
        return sw_fail(SLICEWRIGHT_BAD_ARGUMENT, "These units or this memory are not the executor's."), -1;
    if (start == end) return end;
    if (!program->kind->prepare(memory)) return -1;
    int64_t reached = program->kind->run(executor, memory, &(Run){start, end, stop, seconds});
    if (reached < 0 && slicewright_error_code() == SLICEWRIGHT_BAD_INDEX)
        sw_fail(SLICEWRIGHT_BAD_INDEX, "%s Check the values of the integer inputs.", slicewright_error());
    Workspace *workspace = memory->workspace;
    for (int64_t unit = start; workspace && unit < reached; unit++) {
        const Numbers *made = &workspace->variant->units[unit].outputs;
        for (int32_t i = 0; i < made->count; i++) workspace->held[made->items[i]] = (struct Held){.home = memory};
    }
    return reached;
}
