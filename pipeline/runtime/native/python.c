/* What only the Python binding needs: the compiler's drafts, kinds and tensors by name, and a look at a model's route.
 */
#include "model.h"

/* JSON that is not in a manifest, with the folder of the files that it names. */
typedef struct {
    Region region;
    Source source;
    const Json *json;
} Draft;

FOR_PYTHON void sw_close_draft(Draft *draft) {
    sw_free_region(&draft->region);
    free(draft);
}

FOR_PYTHON Draft *sw_open_draft(const char *folder, const char *json) {
    static const Json no_files;
    Draft *draft = sw_allocate(1, sizeof *draft);
    if (!draft) return NULL;
    draft->source = (Source){sw_take_text(&draft->region, folder, strlen(folder)), .files = &no_files};
    if (draft->source.folder && (draft->json = sw_json_parse(&draft->region, json, strlen(json)))) return draft;
    sw_close_draft(draft);
    return FAIL_NULL(SLICEWRIGHT_BAD_BUNDLE, "The record of the code in %s cannot be read.", folder);
}

FOR_PYTHON Variant *sw_draft_variant(const Draft *draft) { return sw_open_variant(&draft->source, draft->json); }

FOR_PYTHON Program *sw_draft_program(const Draft *draft, const char *kind) {
    return sw_open_program(sw_kinds[sw_kind_named(kind)], &draft->source, draft->json);
}

FOR_PYTHON Variant *sw_bundle_variant(const Bundle *bundle, int32_t index) {
    if (index < bundle->variant_count) return bundle->variants[index];
    return FAIL_NULL(SLICEWRIGHT_BAD_BUNDLE, "%s was replaced while it was opened.", bundle->source.folder);
}

FOR_PYTHON Program *sw_variant_program(Variant *variant, const char *kind) {
    return sw_program(variant, sw_kind_named(kind));
}

/* Has a variant that has not opened this kind use another's program, which must outlive it. */
FOR_PYTHON void sw_borrow_program(Variant *variant, Program *program) {
    int kind = sw_kind_named(program->kind->name);
    variant->programs[kind] = program, variant->borrowed[kind] = true;
}

FOR_PYTHON int64_t sw_choose_variant(const Bundle *bundle, const Tensor *inputs, size_t count) {
    Tensor ordered[bundle->input_count + 1];
    return sw_match(bundle, inputs, count, ordered);
}

FOR_PYTHON const Slice *sw_route_slice(const SlicewrightModel *model, int32_t variant, int64_t index) {
    return index < model->routes[variant].slice_count ? &model->routes[variant].slices[index] : NULL;
}

static bool fail_for_name(const char *name) {
    return sw_fail(SLICEWRIGHT_BAD_ARGUMENT, "There is no tensor '%s'.", name);
}

/* The tensor's data must last until the memory is cleared, or the same tensor is written again. */
FOR_PYTHON bool sw_write_memory(Memory *memory, const Tensor *tensor) {
    const Kind *kind = memory->program->kind;
    int32_t slot = sw_slot(memory->program, tensor->name);
    if (slot < 0) return fail_for_name(tensor->name);
    return kind->prepare(memory) && kind->write(memory, slot, &(View){.tensor = *tensor, .lasts = true});
}

FOR_PYTHON bool sw_view_memory(Memory *memory, const char *name, View *view) {
    const Kind *kind = memory->program->kind;
    int32_t slot = sw_slot(memory->program, name);
    return slot < 0 ? fail_for_name(name) : kind->prepare(memory) && kind->view(memory, slot, view);
}

FOR_PYTHON bool sw_view_workspace(Workspace *workspace, const char *name, View *view) {
    int32_t tensor = sw_find_tensor(workspace->variant, name);
    return tensor < 0 ? fail_for_name(name) : sw_view(workspace, tensor, view);
}

/* Copies a view's numbers to `data`, densely. */
FOR_PYTHON bool sw_read_view(const View *view, void *data) {
    View dense = {.tensor = view->tensor};
    dense.tensor.data = data;
    return sw_copy(&dense, view);
}
