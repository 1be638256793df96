/* Lays a launch table out for a request's open sizes. `OpenTable` in bundle/gpu_record.py describes the record. */
#include "archive.h"

#define MOST_ELEMENTS (1 << 30) /* as in schedules/gpu/spec.py */

/* All of its numbers but the counts are slots. */
typedef struct OpenTable {
    Formulas formulas;
    const int64_t *typical;
    struct OpenLaunch {
        int32_t blocks, size_count;
        const int32_t **arguments, *sizes;
    } *launches;
    struct OpenTensor {
        int32_t offset;
        const int32_t *shape, *strides;
    } *tensors;
    int32_t arena_bytes, element_count;
    const int32_t *elements;
} OpenTable;

static bool read_launch(Region *region, const Formulas *formulas, const Json *json, int32_t count, struct OpenLaunch *launch) {
    const Json *sizes = sw_json_get(json, "sizes");
    if (!TAKE(region, launch->arguments, count)) return false;
    for (int32_t i = 0; i < count; i++)
        if (!(launch->arguments[i] = sw_read_slots(region, formulas, sw_json_at(sw_json_get(json, "arguments"), i), 2)))
            return false;
    launch->sizes = sw_read_slots(region, formulas, sizes, launch->size_count = sizes->count);
    return launch->sizes && (launch->blocks = sw_read_slot(formulas, sw_json_get(json, "blocks"))) >= 0;
}

bool sw_read_open_table(Region *region, const Json *json, Archive *archive) {
    const Json *typical = sw_json_get(json, "typical"), *elements = sw_json_get(json, "elements");
    OpenTable *open = TAKE(region, archive->open, 1) ? archive->open : NULL;
    if (!open || !(open->typical = sw_read_sizes(region, typical)) ||
        !sw_read_formulas(region, sw_json_get(json, "formulas"), typical->count, &open->formulas) ||
        !TAKE(region, open->launches, archive->launch_count) || !TAKE(region, open->tensors, archive->tensors->count))
        return false;
    const Formulas *formulas = &open->formulas;
    for (int64_t i = 0; i < archive->launch_count; i++)
        if (!read_launch(region, formulas, sw_json_at(sw_json_get(json, "launches"), i),
                         archive->typical.launches[i].argument_count, &open->launches[i]))
            return false;
    for (int32_t i = 0; i < archive->tensors->count; i++) {
        const Json *tensor = sw_json_get(sw_json_get(json, "tensors"), archive->tensors->items[i].key);
        int32_t rank = archive->typical.placements[i].view.tensor.rank;
        struct OpenTensor *own = &open->tensors[i];
        *own = (struct OpenTensor){sw_read_slot(formulas, sw_json_get(tensor, "offset")),
                                   sw_read_slots(region, formulas, sw_json_get(tensor, "shape"), rank),
                                   sw_read_slots(region, formulas, sw_json_get(tensor, "strides"), rank)};
        if (own->offset < 0 || !own->shape || !own->strides) return false;
    }
    open->elements = sw_read_slots(region, formulas, elements, open->element_count = elements->count);
    return open->elements && (open->arena_bytes = sw_read_slot(formulas, sw_json_get(json, "arena_bytes"))) >= 0;
}

int32_t sw_symbol_count(const Archive *archive) { return archive->open->formulas.symbols; }

int64_t *sw_new_layout(Region *region, const Archive *archive, Layout *layout) {
    int64_t *values;
    if (!TAKE(region, values, archive->open->formulas.slots) || !TAKE(region, layout->launches, archive->launch_count) ||
        !TAKE(region, layout->placements, archive->tensors->count))
        return NULL;
    for (int64_t i = 0; i < archive->launch_count; i++) {
        Launch *launch = &layout->launches[i];
        *launch = archive->typical.launches[i], launch->size_count = archive->open->launches[i].size_count;
        if (!TAKE(region, launch->arguments, launch->argument_count) || !TAKE(region, launch->sizes, launch->size_count))
            return NULL;
    }
    for (int32_t i = 0; i < archive->tensors->count; i++) {
        View *view = &layout->placements[i].view;
        *view = archive->typical.placements[i].view;
        if (!TAKE(region, view->tensor.shape, view->tensor.rank) || !TAKE(region, view->strides, view->tensor.rank)) return NULL;
    }
    return values;
}

void sw_set_symbols(const Archive *archive, int64_t *values, const int64_t *sizes, int32_t known) {
    for (int32_t i = 0; i < sw_symbol_count(archive); i++) values[i] = i < known ? sizes[i] : archive->open->typical[i];
}

static bool lies_within(int64_t offset, int64_t bytes, int64_t room) { return MIN(offset, bytes) >= 0 && bytes <= room - offset; }

bool sw_lay_out(const Archive *archive, int64_t *values, Layout *layout) {
    const OpenTable *open = archive->open;
    bool fits = sw_evaluate(&open->formulas, values);
    layout->arena_bytes = values[open->arena_bytes];
    for (int32_t i = 0; i < open->element_count; i++) fits &= values[open->elements[i]] <= MOST_ELEMENTS;
    for (int64_t number = 0; fits && number < archive->launch_count; number++) {
        const struct OpenLaunch *slots = &open->launches[number];
        Launch *launch = &layout->launches[number];
        fits &= (launch->blocks = MAX(values[slots->blocks], 0)) <= INT32_MAX;
        for (int32_t i = 0; launch->blocks && i < launch->size_count; i++)
            fits &= (launch->sizes[i] = values[slots->sizes[i]]) == values[slots->sizes[i]];
        for (int32_t i = 0; launch->blocks && i < launch->argument_count; i++) {
            bool in_weights = archive->typical.launches[number].arguments[i].in_weights;
            Argument argument = launch->arguments[i] =
                (Argument){in_weights, values[slots->arguments[i][0]], values[slots->arguments[i][1]]};
            fits &= lies_within(argument.offset, argument.bytes, in_weights ? archive->weight_bytes : layout->arena_bytes);
            if (!argument.bytes) launch->arguments[i] = (Argument){false, 0, STATUS_BYTES}; /* which is never touched */
        }
    }
    for (int32_t i = 0; fits && i < archive->tensors->count; i++) {
        Placement *placement = &layout->placements[i];
        Tensor *tensor = &placement->view.tensor;
        sw_gather((int64_t *)tensor->shape, values, open->tensors[i].shape, tensor->rank);
        sw_gather((int64_t *)placement->view.strides, values, open->tensors[i].strides, tensor->rank);
        int64_t span = sw_elements(tensor) > 0;
        for (int32_t axis = 0; span && axis < tensor->rank; axis++) span += (tensor->shape[axis] - 1) * placement->view.strides[axis];
        placement->offset = span ? values[open->tensors[i].offset] : 0; /* a part of an empty buffer starts past its end */
        placement->bytes = span * sw_type_bytes(tensor->type);
        fits &= lies_within(placement->offset, placement->bytes, layout->arena_bytes);
    }
    return fits || sw_fail(SLICEWRIGHT_BAD_ARGUMENT, "The request is too large for a GPU's kernels, which take tensors of up to "
                                                     "2^30 elements. Split it, or plan the model for the CPU.");
}
