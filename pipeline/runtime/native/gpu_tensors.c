/* Takes a request's inputs from a CUDA device's memory, and leaves its outputs there. */
#include "gpu.h"
#include "model.h"

/* The tensor's slot if the arena holds it just as the caller does, and otherwise -1. */
static int32_t plain_slot(const Memory *memory, const Tensor *tensor) {
    int32_t slot = sw_slot(memory->program, tensor->name);
    const View *view = slot < 0 ? NULL : &sw_arena_of(memory)->layout.placements[slot].view;
    if (!view || view->tensor.type != tensor->type || !sw_same_shape(&view->tensor, tensor)) return -1;
    for (int64_t axis = tensor->rank - 1, dense = 1; axis >= 0; dense *= tensor->shape[axis--])
        if (tensor->shape[axis] > 1 && view->strides[axis] != dense) return -1;
    return slot;
}

Memory *sw_take_gpu_inputs(Workspace *workspace, int32_t device, void *stream, Region *region) {
    Program *program = sw_program(workspace->variant, sw_kind_named("gpu"));
    Memory *memory = program ? sw_hand_over(workspace, program, device, 0, 0) : NULL;
    if (!memory) return NULL;
    Arena *arena = sw_arena_of(memory);
    const Gpu *gpu = (Gpu *)arena->installed;
    if (!sw_enter_gpu(gpu) || !sw_leave_gpu(gpu, CUDA(gpu, cuStreamSynchronize, stream))) return NULL;
    bool needs_host = false;
    for (int32_t i = 0; i < workspace->variant->inputs.count; i++) {
        Tensor *input = &workspace->inputs[i];
        int64_t bytes = sw_is_numeric(input->type) ? slicewright_bytes(input) : 0;
        if (bytes <= 0 || !input->data) continue;
        int32_t slot = plain_slot(memory, input);
        void *target = slot < 0 ? sw_take(region, bytes, 1) : sw_gpu_address(arena, slot);
        if (!target || !sw_copy_by_gpu(arena, target, input->data, bytes)) return sw_wait(arena), NULL;
        if (slot < 0) input->data = target, needs_host = true;
        else workspace->held[workspace->variant->inputs.items[i]].home = memory;
    }
    return !needs_host || sw_wait(arena) ? memory : NULL;
}

bool sw_give_gpu_output(Workspace *workspace, Memory *memory, int32_t tensor, const Tensor *output, Region *region) {
    Arena *arena = sw_arena_of(memory);
    int32_t slot = workspace->held[tensor].home == memory ? plain_slot(memory, output) : -1;
    if (slot >= 0) return sw_copy_by_gpu(arena, output->data, sw_gpu_address(arena, slot), slicewright_bytes(output));
    View view, dense = {.tensor = *output};
    return (dense.tensor.data = sw_take(region, slicewright_bytes(output), 1)) && sw_view(workspace, tensor, &view) &&
           sw_copy(&dense, &view) && sw_copy_by_gpu(arena, output->data, dense.tensor.data, slicewright_bytes(output));
}

bool sw_finish_gpu_copies(Memory *memory) { return sw_wait(sw_arena_of(memory)); }
