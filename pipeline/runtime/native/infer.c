/* The half of slicewright.h that runs a model. */
#include "model.h"

#define WRONG SLICEWRIGHT_BAD_ARGUMENT

struct SlicewrightOutputs {
    size_t count;
    Tensor tensors[]; /* their names follow */
};

/* A request whose inputs have been checked, and have begun in a workspace of its own. */
typedef struct {
    Route *route;
    Workspace *workspace;
} Begun;

static bool begin(SlicewrightModel *model, const Tensor *inputs, size_t count, Begun *request) {
    if (!model) return sw_fail(WRONG, "The model is NULL.");
    Tensor ordered[model->bundle->input_count + 1];
    int32_t variant = sw_match(model->bundle, inputs, count, ordered);
    if (variant < 0) return false;
    Route *route = request->route = &model->routes[variant];
    pthread_mutex_lock(&sw_lists);
    if ((request->workspace = route->idle)) route->idle = route->idle->next;
    pthread_mutex_unlock(&sw_lists);
    if (!request->workspace && !(request->workspace = sw_new_workspace(model->bundle->variants[variant]))) return false;
    request->workspace->threads = model->threads;
    if (sw_begin_request(request->workspace, ordered)) return true;
    sw_free_workspace(request->workspace);
    return false;
}

static bool overlap(const Tensor *a, const Tensor *b) {
    uintptr_t first = (uintptr_t)a->data, second = (uintptr_t)b->data;
    return first < second + MAX(slicewright_bytes(b), 0) && second < first + MAX(slicewright_bytes(a), 0);
}

/* If an output's buffer overlaps another, everything is copied: the inputs first, and the outputs last. */
static void lend(Workspace *workspace, const Tensor *outputs, size_t count) {
    for (size_t i = 0; i < count; i++) {
        for (int32_t j = 0; j < workspace->variant->inputs.count; j++)
            if (overlap(&outputs[i], &workspace->inputs[j])) return;
        for (size_t j = 0; j < i; j++)
            if (overlap(&outputs[i], &outputs[j])) return;
    }
    workspace->is_lent = true, workspace->outputs = outputs, workspace->output_count = count;
}

static bool follow_route(const Begun *request) {
    Workspace *workspace = request->workspace;
    for (const Tensor *input = workspace->inputs; input < workspace->inputs + workspace->variant->inputs.count; input++)
        if (!input->data && slicewright_bytes(input) > 0) return sw_fail(WRONG, "Input '%s' has no data.", input->name);
    const Route *route = request->route;
    struct SizeRoute chosen = {.slices = route->slices, .slice_count = route->slice_count};
    for (int32_t i = 0; workspace->variant->sizes.formulas.symbols && i < route->size_count; i++) {
        int64_t work = workspace->sizes[workspace->variant->sizes.work];
        if (route->by_size[i].least_work <= work && work < route->by_size[i].most_work) chosen = route->by_size[i];
    }
    for (const Slice *slice = chosen.slices; slice < chosen.slices + chosen.slice_count; slice++) {
        Memory *memory = sw_hand_over(workspace, slice->executor->program, slice->processor->device, slice->start, slice->end);
        if (!memory || sw_run(slice->executor, memory, slice->start, slice->end, NULL, NULL) < 0) return false;
    }
    return true;
}

/* What a device holds cannot be trusted after it has failed. */
static void end(const Begun *request, bool succeeded) {
    if (!succeeded && slicewright_error_code() == SLICEWRIGHT_DEVICE_FAILED) {
        sw_free_workspace(request->workspace);
        return;
    }
    sw_end_request(request->workspace);
    pthread_mutex_lock(&sw_lists);
    request->workspace->next = request->route->idle;
    request->route->idle = request->workspace;
    pthread_mutex_unlock(&sw_lists);
}

static bool describe_output(const Workspace *workspace, int32_t number, Tensor *output) {
    const Tensor *info = &workspace->variant->tensors[number].info;
    const int32_t *slots = workspace->variant->tensors[number].shape_slots;
    int64_t *shape = sw_allocate(MAX(info->rank, 0), sizeof *shape);
    for (int32_t axis = 0; shape && axis < info->rank; axis++) shape[axis] = slots ? workspace->sizes[slots[axis]] : info->shape[axis];
    *output = (Tensor){output->name, info->type, info->rank, shape, NULL};
    return shape;
}

static SlicewrightOutputs *collect(Workspace *workspace, bool with_data) {
    const Variant *variant = workspace->variant;
    size_t count = variant->outputs.count, bytes = sizeof(SlicewrightOutputs) + count * sizeof(Tensor);
    for (size_t i = 0; i < count; i++) bytes += strlen(variant->tensors[variant->outputs.items[i]].info.name) + 1;
    SlicewrightOutputs *outputs = sw_allocate(1, bytes);
    if (!outputs) return NULL;
    for (char *name = (char *)&outputs->tensors[count]; outputs->count < count;) {
        int32_t number = variant->outputs.items[outputs->count];
        Tensor *output = &outputs->tensors[outputs->count++];
        output->name = name;
        name = stpcpy(name, variant->tensors[number].info.name) + 1;
        View view;
        if (with_data ? !sw_view(workspace, number, &view) || !sw_clone(output, &view)
                      : !describe_output(workspace, number, output))
            return slicewright_release(outputs), NULL;
    }
    return outputs;
}

SlicewrightOutputs *slicewright_infer(SlicewrightModel *model, const Tensor *inputs, size_t count) {
    Begun request;
    if (!begin(model, inputs, count, &request)) return NULL;
    lend(request.workspace, NULL, 0);
    SlicewrightOutputs *outputs = follow_route(&request) ? collect(request.workspace, true) : NULL;
    end(&request, outputs);
    return outputs;
}

SlicewrightOutputs *slicewright_output_shapes(SlicewrightModel *model, const Tensor *inputs, size_t count) {
    Begun request;
    if (!begin(model, inputs, count, &request)) return NULL;
    SlicewrightOutputs *outputs = collect(request.workspace, false);
    end(&request, outputs);
    return outputs;
}

/* The number of the output among the variant's tensors, or -1. It is looked for at `index` first. */
static int32_t find_output(const Variant *variant, const char *name, size_t index) {
    for (size_t count = variant->outputs.count, i = 0; name && i < count; i++) {
        int32_t number = variant->outputs.items[(index + i) % count];
        if (!strcmp(variant->tensors[number].info.name, name)) return number;
    }
    return sw_fail(WRONG, "The model has no output '%s'.", name ? name : ""), -1;
}

static bool check_buffers(const Variant *variant, const Tensor *buffers, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (find_output(variant, buffers ? buffers[i].name : NULL, i) < 0) return false;
        int64_t bytes = sw_is_numeric(buffers[i].type) ? slicewright_bytes(&buffers[i]) : -1;
        if (bytes < 0 || (bytes && !buffers[i].data))
            return sw_fail(WRONG, "The buffer for output '%s' needs a type of numbers, a shape and data.", buffers[i].name);
    }
    return true;
}

static bool is_in_place(const Tensor *buffer, const Tensor *made) {
    return buffer->data == made->data && buffer->type == made->type && sw_same_shape(buffer, made);
}

/* A CPU's own threads are still awake, so more of them would only be in the way. */
static bool fill_buffer(Workspace *workspace, int32_t number, const Tensor *buffer) {
    const Memory *home = workspace->held[number].home;
    View view, target = {.tensor = *buffer};
    if (!sw_view(workspace, number, &view)) return false;
    if (home && home->program->kind->has_devices) return sw_copy_in_pieces(workspace, &target, &view, NULL, NULL);
    return is_in_place(buffer, &view.tensor) || sw_copy(&target, &view);
}

int slicewright_infer_into(SlicewrightModel *model, const Tensor *inputs, size_t count, const Tensor *outputs,
                           size_t output_count) {
    Begun request;
    if (!begin(model, inputs, count, &request)) return slicewright_error_code();
    const Variant *variant = request.workspace->variant;
    bool done = check_buffers(variant, outputs, output_count);
    if (done) lend(request.workspace, outputs, output_count);
    done = done && follow_route(&request);
    for (size_t i = 0; done && i < output_count; i++)
        done = fill_buffer(request.workspace, find_output(variant, outputs[i].name, i), &outputs[i]);
    end(&request, done);
    return done ? 0 : slicewright_error_code();
}

int slicewright_infer_on_gpu(SlicewrightModel *model, int32_t device, void *stream, const Tensor *inputs, size_t count,
                             const Tensor *outputs, size_t output_count) {
    Begun request;
    if (!begin(model, inputs, count, &request)) return slicewright_error_code();
    Workspace *workspace = request.workspace;
    Region region = {0};
    bool done = check_buffers(workspace->variant, outputs, output_count);
    if (done && sw_record(workspace->variant, sw_kind_named("gpu"))->type != JSON_OBJECT)
        done = sw_fail(WRONG, "Tensors on a GPU need a bundle that has gpu among its --targets.");
    Memory *memory = done ? sw_take_gpu_inputs(workspace, device, stream, &region) : NULL;
    done = memory && follow_route(&request);
    for (size_t i = 0; done && i < output_count; i++)
        done = sw_give_gpu_output(workspace, memory, find_output(workspace->variant, outputs[i].name, i), &outputs[i], &region);
    done = memory && sw_finish_gpu_copies(memory) && done;
    end(&request, done);
    sw_free_region(&region);
    return done ? 0 : slicewright_error_code();
}

const Tensor *slicewright_output(const SlicewrightOutputs *outputs, const char *name) {
    for (size_t i = 0; outputs && name && i < outputs->count; i++)
        if (!strcmp(outputs->tensors[i].name, name)) return &outputs->tensors[i];
    return FAIL_NULL(WRONG, "There is no output '%s'.", name ? name : "");
}

const Tensor *slicewright_output_at(const SlicewrightOutputs *outputs, size_t index) {
    if (outputs && index < outputs->count) return &outputs->tensors[index];
    return FAIL_NULL(WRONG, "There is no output %zu.", index);
}

void slicewright_release(SlicewrightOutputs *outputs) {
    for (size_t i = 0; outputs && i < outputs->count; i++) sw_free_tensor(&outputs->tensors[i]);
    free(outputs);
}
