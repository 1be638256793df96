/* Where the tensors that units read and make lie in an arena, of the CPU or of a device. */
#include "tensors.h"

static bool read_placement(Region *region, const Json *json, int64_t arena_bytes, Placement *placement) {
    const Json *view = sw_json_get(json, "view"), *strides = sw_json_get(view, "strides");
    Tensor *tensor = &placement->view.tensor;
    tensor->name = json->key;
    if (!sw_read_type(region, view, tensor) || !sw_is_numeric(tensor->type) || strides->count != tensor->rank ||
        !(placement->view.strides = sw_read_sizes(region, strides)))
        return false;
    double span = sw_elements(tensor) > 0; /* a double cannot overflow, and is exact for whatever fits an arena */
    for (int32_t axis = 0; span && axis < tensor->rank; axis++)
        span += (double)(tensor->shape[axis] - 1) * placement->view.strides[axis];
    placement->offset = sw_size_of(json, "offset");
    if (placement->offset < 0 || placement->offset + span * sw_type_bytes(tensor->type) > arena_bytes) return false;
    placement->bytes = span * sw_type_bytes(tensor->type);
    return true;
}

Placement *sw_read_placements(Region *region, const Json *tensors, int64_t arena_bytes) {
    Placement *placements;
    if (tensors->type != JSON_OBJECT || arena_bytes < 0 || !TAKE(region, placements, tensors->count)) return NULL;
    for (int32_t i = 0; i < tensors->count; i++)
        if (!read_placement(region, &tensors->items[i], arena_bytes, &placements[i])) return NULL;
    return placements;
}

View sw_placed(const Placement *placement, char *start) {
    View view = placement->view;
    view.tensor.data = start;
    return view;
}
