/* Moves tensors between the host and a device, through staging memory that the device can reach. */
#include "device.h"

/* The host copies one piece while the one before goes up. Queueing a copy takes as long as copying some 30 kB. */
#define SMALLEST_PIECE (192 << 10)
#define MOST_PIECES 16

bool sw_wait(Arena *arena, bool for_launches) {
    arena->staging_used = 0;
    return arena->installed->api->wait(arena, for_launches);
}

char *sw_stage(Arena *arena, size_t bytes) {
    size_t end = arena->staging_used + (bytes + 64) / 64 * 64;
    if (end > arena->staging_bytes) {
        size_t room = MAX(end, arena->staging_bytes + arena->staging_bytes / 4);
        if (arena->staging_used && !sw_wait(arena, false)) return NULL;
        if (!(arena->staging_bytes = arena->installed->api->grow_staging(arena, room) ? room : 0)) return NULL;
        return sw_stage(arena, bytes);
    }
    char *start = arena->staging + arena->staging_used;
    return arena->staging_used = end, start;
}

/* Returns the room for a tensor's bytes on the device. The host sees it there or, if it is converted, further on. */
static char *stage_tensor(Arena *arena, int32_t slot, View *view) {
    const Placement *placement = &arena->layout.placements[slot];
    bool halved = arena->installed->archive->halved[slot];
    size_t bytes = placement->bytes, start = halved ? bytes + bytes % 4 : 0;
    char *staged = sw_stage(arena, halved ? start + 2 * bytes : bytes);
    if (staged) *view = sw_placed(placement, staged + start);
    if (halved) view->tensor.type = SLICEWRIGHT_FLOAT32;
    return staged;
}

/* `target` has no gaps, so a range of its outermost axis is a range of bytes. */
static bool upload_pieces(Arena *arena, const Placement *placement, const View *target, const View *source) {
    int32_t rank = target->tensor.rank, outer = 0;
    int64_t shape[MOST_AXES], strides[MOST_AXES], size = sw_type_bytes(target->tensor.type);
    for (int64_t axis = rank - 1, dense = 1; axis >= 0; dense *= shape[axis--]) {
        shape[axis] = target->tensor.shape[axis], strides[axis] = source->strides ? source->strides[axis] : dense;
        if (shape[axis] > 1 && shape[axis] * target->strides[axis] * size == placement->bytes) outer = axis;
    }
    int64_t extent = shape[outer], pieces = MIN(extent, MIN(placement->bytes / SMALLEST_PIECE, MOST_PIECES));
    for (int64_t piece = 0; piece < pieces; piece++) {
        int64_t first = extent * piece / pieces, step = target->strides[outer] * size;
        View to = *target, from = {source->tensor, strides, false};
        shape[outer] = extent * (piece + 1) / pieces - first, to.tensor.shape = from.tensor.shape = shape;
        to.tensor.data = (char *)to.tensor.data + first * step;
        from.tensor.data = (char *)from.tensor.data + first * strides[outer] * size;
        if (!sw_copy(&to, &from) ||
            !arena->installed->api->copy(arena, placement->offset + first * step, to.tensor.data, shape[outer] * step, true))
            return false;
    }
    return true;
}

bool sw_upload(Arena *arena, int32_t slot, const View *source, bool waits) {
    const Placement *placement = &arena->layout.placements[slot];
    View target;
    /* What lies in a tensor's gaps belongs to others, and goes back up as it came down. */
    bool has_gaps = placement->bytes != slicewright_bytes(&placement->view.tensor);
    char *staged = has_gaps ? sw_download(arena, slot, &target) : stage_tensor(arena, slot, &target);
    if (!staged) return false;
    bool halved = arena->installed->archive->halved[slot];
    bool fits = target.tensor.type == source->tensor.type && sw_same_shape(&target.tensor, &source->tensor);
    if (fits && !halved && !has_gaps && placement->bytes >= 2 * SMALLEST_PIECE) {
        if (!upload_pieces(arena, placement, &target, source)) return false;
    } else {
        if (!sw_copy(&target, source)) return false;
        if (halved) sw_narrow((uint16_t *)staged, target.tensor.data, placement->bytes / 2);
        if (placement->bytes && !arena->installed->api->copy(arena, placement->offset, staged, placement->bytes, true))
            return false;
    }
    return !(waits || has_gaps) || sw_wait(arena, false);
}

char *sw_download(Arena *arena, int32_t slot, View *view) {
    const Placement *placement = &arena->layout.placements[slot];
    char *staged = stage_tensor(arena, slot, view);
    if (!staged || (placement->bytes && !arena->installed->api->copy(arena, placement->offset, staged, placement->bytes, false)) ||
        !sw_wait(arena, false))
        return NULL;
    if (arena->installed->archive->halved[slot]) sw_widen(view->tensor.data, (uint16_t *)staged, placement->bytes / 2);
    return staged;
}
