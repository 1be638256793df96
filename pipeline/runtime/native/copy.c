/* Copies a tensor from one layout to another. */
#include "tensors.h"

#define TILE 32 /* a transposition goes by squares, so that both sides use whole cache lines */

typedef struct {
    int64_t size, to, from; /* the steps are in bytes */
} Axis;

#define COPY_ROWS(bytes)                               \
    for (int64_t row = 0; row < rows.size; row++)      \
        _Pragma("GCC unroll 4") for (int64_t i = 0; i < along.size; i++) \
            memcpy(to + row * rows.to + i * along.to, from + row * rows.from + i * along.from, bytes)

static void copy_tile(char *to, const char *from, Axis rows, Axis along, size_t bytes) {
    if (bytes == 4) COPY_ROWS(4);
    else if (bytes == 1) COPY_ROWS(1);
    else if (bytes == 2) COPY_ROWS(2);
    else if (bytes == 8) COPY_ROWS(8);
    else COPY_ROWS(bytes);
}

static void copy_axes(char *to, const char *from, const Axis *axes, int count, size_t bytes) {
    if (count > 2) {
        for (int64_t i = 0; i < axes[count - 1].size; i++)
            copy_axes(to + i * axes[count - 1].to, from + i * axes[count - 1].from, axes, count - 1, bytes);
        return;
    }
    bool turned = axes[0].size < MIN(8, axes[1].size); /* the three colours of a pixel make too short a loop */
    Axis along = axes[turned], rows = axes[!turned];
    int64_t length = TILE * TILE / MIN(rows.size, TILE);
    for (int64_t row = 0; row < rows.size; row += TILE)
        for (int64_t i = 0; i < along.size; i += length)
            copy_tile(to + row * rows.to + i * along.to, from + row * rows.from + i * along.from,
                      (Axis){MIN(TILE, rows.size - row), rows.to, rows.from},
                      (Axis){MIN(length, along.size - i), along.to, along.from}, bytes);
}

/* The axes longer than 1, in the order of the target's steps and merged where they can be. Returns their number. */
static int list_axes(const View *target, const View *source, int64_t bytes, Axis *axes) {
    int count = 0, merged = 0;
    for (int64_t i = target->tensor.rank - 1, dense = bytes; i >= 0; dense *= target->tensor.shape[i--]) {
        if (target->tensor.shape[i] == 1) continue;
        Axis axis = {target->tensor.shape[i], target->strides ? target->strides[i] * bytes : dense,
                     source->strides ? source->strides[i] * bytes : dense};
        int place = count++;
        for (; place && axes[place - 1].to > axis.to; place--) axes[place] = axes[place - 1];
        axes[place] = axis;
    }
    for (int i = 0; i < count; i++) {
        Axis *last = merged ? &axes[merged - 1] : NULL;
        if (last && axes[i].to == last->to * last->size && axes[i].from == last->from * last->size)
            last->size *= axes[i].size;
        else axes[merged++] = axes[i];
    }
    return merged;
}

static bool fail_to_fit(const Tensor *target, const Tensor *source) {
    Message has = {""}, needs = {""};
    sw_append_shape(&has, source), sw_append_shape(&needs, target);
    return sw_fail(SLICEWRIGHT_BAD_ARGUMENT, "Tensor '%s' is %s %s, and does not fit its place for %s %s.",
                   target->name, sw_type_name(source->type), has.text, sw_type_name(target->type), needs.text);
}

bool sw_copy(const View *target, const View *source) {
    if (target->tensor.type != source->tensor.type || !sw_same_shape(&target->tensor, &source->tensor))
        return fail_to_fit(&target->tensor, &source->tensor);
    if (!sw_elements(&target->tensor)) return true;
    Axis room[MOST_AXES + 2], *axes = room;
    int64_t bytes = sw_type_bytes(target->tensor.type);
    int count = list_axes(target, source, bytes, axes);
    if (count && axes->to == bytes && axes->from == bytes) bytes *= axes++->size, count--; /* runs are elements */
    while (count < 2) axes[count++] = (Axis){1, 0, 0};
    for (int i = 2; i < count; i++) { /* the second axis is the one along which the source is densest */
        Axis axis = axes[i];
        if (axis.from < axes[1].from) axes[i] = axes[1], axes[1] = axis;
    }
    copy_axes(target->tensor.data, source->tensor.data, axes, count, bytes);
    return true;
}
