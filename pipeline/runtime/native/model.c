/* The half of slicewright.h that loads and describes a model. */
#include "model.h"

SlicewrightModel *sw_open_model(Bundle *bundle, int32_t threads) {
    SlicewrightModel *model = sw_allocate(1, sizeof *model);
    if (!model) return NULL;
    model->bundle = bundle, model->threads = threads;
    bool opened = (model->routes = sw_allocate(bundle->variant_count, sizeof *model->routes));
    for (int32_t i = 0; opened && i < bundle->variant_count; i++)
        opened = sw_open_route(&model->routes[i], bundle, i, threads, &model->warning);
    return opened ? model : (slicewright_unload(model), NULL);
}

SlicewrightModel *slicewright_load(const char *folder, const SlicewrightOptions *options) {
    Bundle *bundle = sw_open_bundle(folder, options);
    SlicewrightModel *model = bundle ? sw_open_model(bundle, bundle->source.options.threads) : NULL;
    if (model) model->owns_bundle = true;
    else sw_close_bundle(bundle);
    return model;
}

void slicewright_unload(SlicewrightModel *model) {
    if (!model) return;
    for (int32_t i = 0; model->routes && i < model->bundle->variant_count; i++) sw_close_route(&model->routes[i]);
    if (model->owns_bundle) sw_close_bundle(model->bundle);
    free(model->routes);
    free(model);
}

const char *slicewright_warning(const SlicewrightModel *model) {
    return model && *model->warning.text ? model->warning.text : NULL;
}

size_t slicewright_input_count(const SlicewrightModel *model) { return model ? model->bundle->input_count : 0; }

size_t slicewright_output_count(const SlicewrightModel *model) { return model ? model->bundle->output_count : 0; }

const Tensor *slicewright_input_info(const SlicewrightModel *model, size_t index) {
    if (index < slicewright_input_count(model)) return &model->bundle->inputs[index];
    return FAIL_NULL(SLICEWRIGHT_BAD_ARGUMENT, "There is no input %zu.", index);
}

const Tensor *slicewright_output_info(const SlicewrightModel *model, size_t index) {
    if (index < slicewright_output_count(model)) return &model->bundle->outputs[index];
    return FAIL_NULL(SLICEWRIGHT_BAD_ARGUMENT, "There is no output %zu.", index);
}
