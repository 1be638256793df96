/* A request's tensors on the CPU: in an arena that is sized for the request, or in the caller's own buffers. */
#include <unistd.h>

#include "bundle.h"
#include "cpu.h"

#define OVERREAD 256 /* as in schedules/cpu/kernel.py */

static bool read_open_arena(CpuProgram *cpu, const Json *json) {
    Region *region = &cpu->program.region;
    const Json *typical = sw_json_get(json, "typical");
    Formulas *formulas = &cpu->formulas;
    if (!(cpu->typical = sw_read_sizes(region, typical)) ||
        !sw_read_formulas(region, sw_json_get(json, "formulas"), typical->count, formulas))
        return false;
    for (int32_t i = 0; i < cpu->program.slots->count; i++) {
        const Json *tensor = sw_json_get(sw_json_get(json, "tensors"), cpu->program.slots->items[i].key);
        CpuTensor *own = &cpu->tensors[i];
        int32_t rank = cpu->placements[i].view.tensor.rank;
        own->shape = sw_read_slots(region, formulas, sw_json_get(tensor, "shape"), rank);
        own->counted = rank > 0 && sw_json_is(sw_json_get(tensor, "counted"), "true");
        own->strides = sw_read_slots(region, formulas, sw_json_get(tensor, "strides"), rank);
        if ((own->offset = sw_read_slot(formulas, sw_json_get(tensor, "offset"))) < 0 || !own->shape || !own->strides)
            return false;
    }
    cpu->arena_slot = sw_read_slot(formulas, sw_json_get(json, "memory_bytes"));
    cpu->scratch_slot = sw_read_slot(formulas, sw_json_get(json, "scratch_bytes"));
    return cpu->arena_slot >= 0 && cpu->scratch_slot >= 0;
}

bool sw_read_cpu_tensors(CpuProgram *cpu) {
    Program *program = &cpu->program;
    const Json *open = sw_json_get(program->record, "open_arena");
    if (!TAKE(&program->region, cpu->tensors, program->slots->count)) return false;
    cpu->movable = sw_json_get(program->record, "movable");
    for (int32_t i = 0; i < program->slots->count; i++) {
        int64_t base = MAX(sw_size_of(&program->slots->items[i], "base"), ARENA);
        if (base == WEIGHTS || base >= FIRST_MOVABLE + cpu->movable->count) return false;
        cpu->tensors[i].base = base;
    }
    return open->type != JSON_OBJECT || read_open_arena(cpu, open);
}

static int64_t offset_of(const CpuMemory *own, int32_t slot) {
    const CpuProgram *cpu = (CpuProgram *)own->memory.program;
    return own->values ? own->values[cpu->tensors[slot].offset] : cpu->placements[slot].offset;
}

bool sw_view_cpu_tensor(Memory *memory, int32_t slot, View *view) {
    CpuMemory *own = (CpuMemory *)memory;
    const CpuProgram *cpu = (CpuProgram *)memory->program;
    const CpuTensor *tensor = &cpu->tensors[slot];
    *view = sw_placed(&cpu->placements[slot], (char *)(own->bases[tensor->base] + offset_of(own, slot)));
    if (own->values) {
        sw_gather(own->shape, own->values, tensor->shape, view->tensor.rank);
        sw_gather(own->strides, own->values, tensor->strides, view->tensor.rank);
        if (tensor->counted && tensor->shape[0] >= own->known) own->shape[0] = ((int64_t *)view->tensor.data)[-1];
        view->tensor.shape = own->shape, view->strides = own->strides;
    }
    return true;
}

/* Kernels read a little past a tensor's end, which is harmless within its last page. */
static bool can_use_in_place(const Tensor *lent, const Tensor *own) {
    uintptr_t page = sysconf(_SC_PAGESIZE), start = (uintptr_t)lent->data;
    if (lent->type != own->type || !sw_same_shape(lent, own) || start % sw_type_bytes(own->type)) return false;
    return sw_elements(own) > 0 && (start + slicewright_bytes(own) - 1) % page + OVERREAD < page;
}

/* A base is shifted so that the offsets into the arena lead into the caller's buffer. */
static void choose_bases(CpuMemory *own) {
    const CpuProgram *cpu = (CpuProgram *)own->memory.program;
    for (int32_t i = 0; i < FIRST_MOVABLE + cpu->movable->count; i++) own->bases[i] = (uintptr_t)own->arena.data;
    JSON_EACH(name, cpu->movable) {
        const Tensor *lent = own->memory.workspace ? sw_lent(own->memory.workspace, sw_json_text(name)) : NULL;
        int32_t slot = lent ? sw_slot(&cpu->program, lent->name) : -1;
        View view;
        if (slot >= 0 && sw_view_cpu_tensor(&own->memory, slot, &view) && can_use_in_place(lent, &view.tensor))
            own->bases[cpu->tensors[slot].base] = (uintptr_t)lent->data - offset_of(own, slot);
    }
}

/* What is in the arena stays: a size that depends on data is learnt while tensors are live. */
static bool make_room(CpuMemory *own, int64_t bytes) {
    Pages larger = {0};
    if (own->arena.data && own->arena.size >= (size_t)bytes) return true;
    if (!sw_lease_arena(&larger, bytes)) return false;
    if (own->arena.data) memcpy(larger.data, own->arena.data, own->arena_bytes);
    sw_free_pages(&own->arena);
    own->arena = larger;
    return true;
}

bool sw_prepare_cpu_memory(Memory *memory) {
    CpuMemory *own = (CpuMemory *)memory;
    const CpuProgram *cpu = (CpuProgram *)memory->program;
    const Workspace *workspace = memory->workspace;
    int32_t known = workspace ? workspace->known : 0;
    if (own->arena.data && own->known == known) return true;
    if (!own->bases && !(own->bases = sw_allocate(FIRST_MOVABLE + cpu->movable->count, sizeof *own->bases))) return false;
    int64_t bytes = cpu->arena_bytes;
    own->scratch_bytes = cpu->scratch_bytes;
    if (cpu->typical) {
        if (!own->values && !(own->values = sw_allocate(cpu->formulas.slots, sizeof *own->values))) return false;
        for (int32_t i = 0; i < cpu->formulas.symbols; i++) own->values[i] = i < known ? workspace->sizes[i] : cpu->typical[i];
        if (!sw_evaluate(&cpu->formulas, own->values))
            return sw_fail(SLICEWRIGHT_BAD_ARGUMENT, "The request's sizes overflow an index.");
        bytes = own->values[cpu->arena_slot], own->scratch_bytes = own->values[cpu->scratch_slot];
    }
    if (!make_room(own, bytes)) return false;
    own->known = known, own->arena_bytes = bytes;
    choose_bases(own);
    own->request.arena = own->arena.data, own->request.bases = own->bases, own->request.values = own->values;
    if (!own->request.weights) own->request.weights = (char *)cpu->weights->data;
    return true;
}
