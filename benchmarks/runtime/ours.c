/* One contender of `timed.c`: Slicewright. PATH is a bundle. */
#include "slicewright.h"
#include "timed.h"

static SlicewrightModel *model;
static SlicewrightTensor input;

static void check(const void *result) {
    if (!result) fprintf(stderr, "%s\n", slicewright_error()), exit(1);
}

void load(const char *path, int threads, float *data, const int64_t *shape) {
    check(model = slicewright_load(path, &(SlicewrightOptions){.threads = threads}));
    input = (SlicewrightTensor){"input", SLICEWRIGHT_FLOAT32, 4, shape, data};
}

float infer(void) {
    SlicewrightOutputs *outputs = slicewright_infer(model, &input, 1);
    check(outputs);
    float first = *(float *)slicewright_output_at(outputs, 0)->data;
    slicewright_release(outputs);
    return first;
}
