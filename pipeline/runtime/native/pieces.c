/* Copies a large tensor in pieces, so that each can go on to a device at once, and so that threads can share them. */
#include "bundle.h"
#include "cores.h"
#include "driver.h"

#define SMALLEST_PIECE (192 << 10) /* queueing its transfer takes as long as copying some 30 kB */
#define MOST_PIECES 16
#define SMALLEST_SHARED (2 << 20) /* below this, the copy is over before other threads have woken */
#define MOST_THREADS 8            /* that copy faster together than the bus carries */

typedef struct {
    View target, source;
    int32_t axis; /* the target's outermost, so that a range of it is a range of bytes */
    int64_t count;
    Forward forward;
    void *context;
} Pieces;

static int copy_piece(char **operands, char *scratch, int64_t number) {
    (void)scratch;
    const Pieces *pieces = (Pieces *)operands[0];
    View to = pieces->target, from = pieces->source;
    int32_t axis = pieces->axis;
    int64_t shape[MOST_AXES], size = sw_type_bytes(to.tensor.type), extent = to.tensor.shape[axis];
    int64_t first = extent * number / pieces->count, step = to.strides[axis] * size;
    to.tensor.shape = from.tensor.shape = memcpy(shape, to.tensor.shape, to.tensor.rank * sizeof *shape);
    shape[axis] = extent * (number + 1) / pieces->count - first;
    to.tensor.data = (char *)to.tensor.data + first * step;
    from.tensor.data = (char *)from.tensor.data + first * from.strides[axis] * size;
    return !sw_copy(&to, &from) || (pieces->forward && !pieces->forward(pieces->context, to.tensor.data, shape[axis] * step));
}

/* NULL if the caller is to copy alone. */
static Pool *copiers_of(Workspace *workspace) {
    if (!sw_is_one_call(workspace)) return NULL;
    if (workspace->copiers) return workspace->copiers;
    cpu_set_t allowed = sw_allowed_cores();
    int32_t cores[CPU_SETSIZE], count = sw_list_cores(&allowed, cores);
    int32_t threads = MIN(workspace->threads ? MIN(workspace->threads, count) : sw_thread_count(count), MOST_THREADS);
    return workspace->copiers = sw_open_pool(cores, count, threads);
}

bool sw_copy_in_pieces(Workspace *workspace, const View *target, const View *source, Forward forward, void *context) {
    int64_t bytes = slicewright_bytes(&target->tensor), dense[MOST_AXES];
    bool fits = target->tensor.type == source->tensor.type && sw_same_shape(&target->tensor, &source->tensor);
    if (!fits || bytes < 2 * SMALLEST_PIECE)
        return sw_copy(target, source) && (!forward || !bytes || forward(context, target->tensor.data, bytes));
    Pieces pieces = {*target, *source, .forward = forward, .context = context};
    if (!target->strides) pieces.target.strides = dense;
    if (!source->strides) pieces.source.strides = dense;
    const int64_t *shape = target->tensor.shape;
    for (int64_t axis = target->tensor.rank - 1, stride = 1; axis >= 0; stride *= shape[axis--]) {
        dense[axis] = stride;
        if (shape[axis] > 1 && shape[axis] * pieces.target.strides[axis] == sw_elements(&target->tensor)) pieces.axis = axis;
    }
    pieces.count = MIN(shape[pieces.axis], MIN(bytes / SMALLEST_PIECE, MOST_PIECES));
    Request request = {.arena = (char *)&pieces};
    Tables tables = {&(Operand){ARENA, 0}, &(Step){copy_piece, pieces.count, 0, 1, 1}, (uint32_t[]){0, 1}};
    Call call = {.pool = bytes >= SMALLEST_SHARED ? copiers_of(workspace) : NULL, .request = &request};
    if (call.pool && sw_run_tables(&call, &tables, 0, 1) == 1) return true;
    /* Also after a failure in another thread, which only that thread has the message for. */
    for (int64_t number = 0; number < pieces.count; number++)
        if (copy_piece(&request.arena, NULL, number)) return false;
    return true;
}
