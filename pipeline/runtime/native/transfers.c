/* Moves tensors between the host and a device, through staging memory that the device can reach. */
#include "bundle.h"
#include "device.h"

bool sw_wait(Arena *arena) {
    bool for_launches = arena->has_launched;
    arena->staging_used = 0, arena->has_launched = false;
    return arena->installed->api->wait(arena, for_launches);
}

bool sw_submit(Arena *arena, int64_t first, int64_t end, int32_t repeats, int32_t timer) {
    arena->has_launched = true;
    return arena->installed->api->submit(arena, first, end, repeats, timer);
}

char *sw_stage(Arena *arena, size_t bytes) {
    size_t end = arena->staging_used + (bytes + 64) / 64 * 64;
    if (end > arena->staging_bytes) {
        size_t room = MAX(end, arena->staging_bytes + arena->staging_bytes / 4);
        if (!sw_wait(arena)) return NULL;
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

typedef struct {
    Arena *arena;
    const char *staged;
    int64_t offset; /* of `staged` on the device */
} Upload;

static bool send_piece(void *context, char *piece, size_t bytes) {
    const Upload *upload = context;
    return upload->arena->installed->api->copy(upload->arena, upload->offset + (piece - upload->staged), piece, bytes, true);
}

bool sw_upload(Arena *arena, int32_t slot, const View *source, Workspace *workspace) {
    const Placement *placement = &arena->layout.placements[slot];
    View target;
    /* What lies in a tensor's gaps belongs to others, and goes back up as it came down. */
    bool has_gaps = placement->bytes != slicewright_bytes(&placement->view.tensor);
    char *staged = has_gaps ? sw_download(arena, slot, &target) : stage_tensor(arena, slot, &target);
    if (!staged) return false;
    Upload upload = {arena, staged, placement->offset};
    bool halved = arena->installed->archive->halved[slot];
    if (halved || has_gaps) {
        if (!sw_copy(&target, source)) return false;
        if (halved) sw_narrow((uint16_t *)staged, target.tensor.data, placement->bytes / 2);
        if (placement->bytes && !send_piece(&upload, staged, placement->bytes)) return false;
    } else if (!sw_copy_in_pieces(workspace, &target, source, send_piece, &upload)) return false;
    return (sw_is_one_call(workspace) && !has_gaps) || sw_wait(arena);
}

char *sw_download(Arena *arena, int32_t slot, View *view) {
    const Placement *placement = &arena->layout.placements[slot];
    arena->staging_used = 0; /* the queue finishes its uploads before it writes there */
    char *staged = stage_tensor(arena, slot, view);
    if (!staged || (placement->bytes && !arena->installed->api->copy(arena, placement->offset, staged, placement->bytes, false)) ||
        !sw_wait(arena))
        return NULL;
    if (arena->installed->archive->halved[slot]) sw_widen(view->tensor.data, (uint16_t *)staged, placement->bytes / 2);
    return staged;
}
