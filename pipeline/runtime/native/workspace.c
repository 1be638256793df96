#include "bundle.h"
#include "driver.h"

Workspace *sw_new_workspace(Variant *variant) {
    Workspace *workspace = sw_allocate(1, sizeof *workspace);
    if (!workspace) return NULL;
    workspace->variant = variant;
    Region *region = &workspace->region;
    bool made = TAKE(region, workspace->held, variant->tensor_count) &&
                TAKE(region, workspace->inputs, variant->inputs.count) &&
                TAKE(region, workspace->sizes, variant->sizes.formulas.slots) &&
                TAKE(region, workspace->computed, variant->tensor_count);
    for (int32_t i = 0; made && i < variant->tensor_count; i++)
        if (variant->tensors[i].value_slots)
            made = (workspace->computed[i] = sw_take(region, sw_elements(&variant->tensors[i].info), sizeof(int64_t)));
    if (made) return workspace;
    sw_free_workspace(workspace);
    return NULL;
}

void sw_free_workspace(Workspace *workspace) {
    for (int i = 0; i < workspace->memory_count; i++) sw_free_memory(workspace->memories[i].memory);
    if (workspace->copiers) sw_close_pool(workspace->copiers);
    sw_free_region(&workspace->region);
    free(workspace);
}

void sw_end_request(Workspace *workspace) {
    memset(workspace->held, 0, workspace->variant->tensor_count * sizeof *workspace->held);
    workspace->known = 0, workspace->is_lent = false;
    for (int i = 0; i < workspace->memory_count; i++) {
        Memory *memory = workspace->memories[i].memory;
        memory->program->kind->clear(memory);
    }
}

bool sw_begin_request(Workspace *workspace, const Tensor *inputs) {
    const Numbers *numbers = &workspace->variant->inputs;
    sw_end_request(workspace);
    if (workspace->variant->sizes.formulas.symbols && !sw_check_shapes(workspace->variant, inputs, workspace->sizes))
        return false;
    workspace->known = workspace->variant->sizes.given;
    for (int32_t i = 0; i < numbers->count; i++) {
        workspace->inputs[i] = inputs[i];
        workspace->held[numbers->items[i]].given = &workspace->inputs[i];
    }
    return true;
}

const Tensor *sw_lent(const Workspace *workspace, const char *name) {
    int32_t tensor = workspace->is_lent ? sw_find_tensor(workspace->variant, name) : -1;
    if (tensor < 0 || workspace->held[tensor].given) return tensor < 0 ? NULL : workspace->held[tensor].given;
    for (size_t i = 0; i < workspace->output_count; i++)
        if (!strcmp(workspace->outputs[i].name, name)) return &workspace->outputs[i];
    return NULL;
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
    bool computed = named->value_slots && named->symbols <= workspace->known;
    if (computed) sw_compute_constant(named, workspace->sizes, view->tensor.data = workspace->computed[tensor]);
    return held->given || named->is_constant || computed ||
           sw_fail(SLICEWRIGHT_BAD_ARGUMENT, "Tensor '%s' has not been made.", named->info.name);
}

/* Copies a tensor into a memory, unless it is there, or is made or computed later than unit `start` begins. */
static bool bring(Workspace *workspace, int number, int32_t tensor, int64_t start) {
    Memory *memory = workspace->memories[number].memory;
    const NamedTensor *named = &workspace->variant->tensors[tensor];
    struct Held *held = &workspace->held[tensor];
    int32_t slot = workspace->memories[number].slots[tensor];
    if (named->maker >= start || held->home == memory || held->copies >> number & 1) return true;
    if (named->value_slots && named->symbols > workspace->known) return true;
    View view;
    if (slot < 0) return sw_bad_record(memory->program);
    if (!sw_view(workspace, tensor, &view) || !memory->program->kind->write(memory, slot, &view)) return false;
    held->copies |= 1ull << number;
    return true;
}

Memory *sw_hand_over(Workspace *workspace, Program *program, int32_t device, int64_t start, int64_t end) {
    const Variant *variant = workspace->variant;
    int number = find_memory(workspace, program, device);
    Memory *memory = number < 0 ? NULL : workspace->memories[number].memory;
    if (!memory || !program->kind->prepare(memory)) return NULL;
    for (const Unit *unit = variant->units + start; unit < variant->units + end; unit++)
        for (int32_t i = 0; i < unit->inputs.count; i++)
            if (!bring(workspace, number, unit->inputs.items[i], start)) return NULL;
    for (int32_t i = 0; program->kind->runs_nodes && start < end && i < variant->tensor_count; i++)
        if (variant->tensors[i].value_slots && workspace->memories[number].slots[i] >= 0 &&
            !bring(workspace, number, i, start))
            return NULL;
    return memory;
}

int64_t sw_run(Executor *executor, Memory *memory, int64_t start, int64_t end, const int32_t *stop, double *seconds) {
    const Program *program = executor->program;
    if (memory->program != program || start < 0 || start > end || end > program->units)
        return sw_fail(SLICEWRIGHT_BAD_ARGUMENT, "These units or this memory are not the executor's."), -1;
    if (start == end) return end;
    if (!program->kind->prepare(memory)) return -1;
    Workspace *workspace = memory->workspace;
    int64_t until = workspace ? MIN(end, sw_next_size(workspace, start)) : end;
    int64_t reached = program->kind->run(executor, memory, &(Run){start, until, stop, seconds});
    if (reached < 0 && slicewright_error_code() == SLICEWRIGHT_BAD_INDEX)
        sw_fail(SLICEWRIGHT_BAD_INDEX, "%s Check the values of the integer inputs.", slicewright_error());
    for (int64_t unit = start; workspace && unit < reached; unit++) {
        const Numbers *made = &workspace->variant->units[unit].outputs;
        for (int32_t i = 0; i < made->count; i++) workspace->held[made->items[i]] = (struct Held){.home = memory};
    }
    if (workspace && reached > start && !sw_learn_sizes(workspace, reached)) return -1;
    if (reached != until || until == end) return reached;
    /* The units that follow may read open constants of the sizes just learnt. */
    return sw_hand_over(workspace, executor->program, memory->device, until, end)
               ? sw_run(executor, memory, until, end, stop, seconds)
               : -1;
}
