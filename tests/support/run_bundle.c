/* run_bundle BUNDLE: runs it on the files input0, input1... of the working folder, and writes output0, output1... */
#include <stdio.h>
#include <stdlib.h>

#include "slicewright.h"

static void transfer(const char *stem, size_t index, const char *mode, const SlicewrightTensor *tensor) {
    char path[32];
    snprintf(path, sizeof path, "%s%zu", stem, index);
    FILE *file = fopen(path, mode);
    size_t bytes = slicewright_bytes(tensor);
    if ((*mode == 'r' ? fread(tensor->data, 1, bytes, file) : fwrite(tensor->data, 1, bytes, file)) != bytes) abort();
    fclose(file);
}

int main(int count, char **arguments) {
    SlicewrightModel *model = slicewright_load(arguments[1], NULL);
    if (!model) return puts(slicewright_error()), slicewright_error_code();
    if (slicewright_warning(model)) puts(slicewright_warning(model));
    SlicewrightTensor inputs[16];
    for (size_t i = 0; i < slicewright_input_count(model); i++) {
        inputs[i] = *slicewright_input_info(model, i);
        inputs[i].data = malloc(slicewright_bytes(&inputs[i]));
        transfer("input", i, "rb", &inputs[i]);
    }
    SlicewrightOutputs *outputs = slicewright_infer(model, inputs, slicewright_input_count(model));
    if (!outputs) return puts(slicewright_error()), slicewright_error_code();
    for (size_t i = 0; i < slicewright_output_count(model); i++)
        transfer("output", i, "wb", slicewright_output_at(outputs, i));
    slicewright_release(outputs);
    slicewright_unload(model);
}
