/* client BUNDLE ROUNDS: uses slicewright.h from many threads, rightly and wrongly. The bundle's inputs are float32 and
   its outputs numbers, all of fixed shapes. It prints only what goes wrong. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "slicewright.h"

#define CHECK(condition) if (!(condition)) printf("line %d: %s\n", __LINE__, slicewright_error()), exit(1)
#define REFUSED(call, words) \
    CHECK(!(call) && slicewright_error_code() == SLICEWRIGHT_BAD_ARGUMENT && strstr(slicewright_error(), words))

enum { THREADS = 4, MOST = 8 };
static const char *bundle;
static int rounds;
static SlicewrightModel *shared;
static size_t count;
static SlicewrightTensor inputs[THREADS][MOST];
static SlicewrightOutputs *expected[THREADS];

static void check_same(const SlicewrightTensor *found, int thread) {
    const SlicewrightTensor *wanted = slicewright_output(expected[thread], found->name);
    CHECK(wanted && slicewright_bytes(found) == slicewright_bytes(wanted));
    for (int64_t i = 0; wanted->type == SLICEWRIGHT_FLOAT32 && i < slicewright_bytes(wanted) / 4; i++) {
        float a = ((float *)found->data)[i], b = ((float *)wanted->data)[i];
        CHECK((a - b) * (a - b) <= 1e-8 * (1 + b * b));
    }
}

static void run_both_ways(SlicewrightModel *model, int thread) {
    SlicewrightOutputs *outputs = slicewright_infer(model, inputs[thread], count);
    SlicewrightOutputs *shapes = slicewright_output_shapes(model, inputs[thread], count);
    CHECK(outputs && shapes);
    for (size_t i = 0; i < slicewright_output_count(model); i++) check_same(slicewright_output_at(outputs, i), thread);
    SlicewrightTensor buffer = *slicewright_output_at(shapes, thread % slicewright_output_count(model));
    buffer.data = malloc(slicewright_bytes(&buffer));
    CHECK(!slicewright_infer_into(model, inputs[thread], count, &buffer, 1));
    check_same(&buffer, thread);
    free(buffer.data);
    slicewright_release(outputs), slicewright_release(shapes);
}

static void *serve(void *number) {
    int thread = (int)(intptr_t)number;
    for (int round = 0; round < rounds; round++) {
        SlicewrightModel *own = round % 8 == thread ? slicewright_load(bundle, &(SlicewrightOptions){.threads = thread}) : NULL;
        run_both_ways(own ? own : shared, thread);
        slicewright_unload(own);
        REFUSED(slicewright_infer(shared, NULL, 0), "Missing input");
    }
    return NULL;
}

static void misuse(void) {
    SlicewrightTensor given[MOST], buffer = *slicewright_output_info(shared, 0);
#define CHANGED(change) (memcpy(given, inputs[0], sizeof given), change, slicewright_infer(shared, given, count))
    REFUSED(CHANGED(given->name = "other"), "Unknown input 'other'");
    REFUSED(CHANGED(given->name = NULL), "no name");
    REFUSED(CHANGED(given->name = given[1].name), "Repeated input");
    REFUSED(CHANGED(given->type = SLICEWRIGHT_INT32), "int32");
    REFUSED(CHANGED(given->type = 1000), "1000");
    REFUSED(CHANGED(given->rank--), "Wrong input shape");
    REFUSED(CHANGED(given->rank = -1), "not valid");
    REFUSED(CHANGED(given->shape = NULL), "not valid");
    REFUSED(CHANGED(given->shape = ((int64_t[]){1ll << 40, 1ll << 40, 1, 1})), "not valid");
    REFUSED(CHANGED(given->data = NULL), "no data");
    REFUSED(slicewright_infer(NULL, inputs[0], count), "NULL");
    REFUSED(slicewright_infer(shared, NULL, 1), "no name");
    REFUSED(slicewright_load(NULL, NULL), "NULL");
    REFUSED(slicewright_load(bundle, &(SlicewrightOptions){.threads = -1}), "options");
    REFUSED(slicewright_load(bundle, &(SlicewrightOptions){.reserved = {given}}), "options");
    REFUSED(slicewright_output(expected[0], "other"), "no output");
    REFUSED(slicewright_output_at(NULL, 0), "no output");
    REFUSED(slicewright_input_info(shared, count), "no input");
    REFUSED(!slicewright_infer_into(shared, inputs[0], count, &buffer, 1), "needs");
    buffer.data = &(float){0}, buffer.rank = 0;
    REFUSED(!slicewright_infer_into(shared, inputs[0], count, &buffer, 1), "does not fit");
    slicewright_release(NULL), slicewright_unload(NULL);
}

int main(int argument_count, char **arguments) {
    bundle = arguments[1], rounds = atoi(arguments[2]);
    CHECK((shared = slicewright_load(bundle, NULL)) && !slicewright_warning(shared));
    count = slicewright_input_count(shared);
    for (int thread = 0; thread < THREADS; thread++) {
        for (size_t i = 0; i < count; i++) {
            SlicewrightTensor *input = &inputs[thread][thread % 2 ? count - 1 - i : i];
            *input = *slicewright_input_info(shared, i);
            float *values = input->data = malloc(slicewright_bytes(input));
            for (int64_t at = 0; at < slicewright_bytes(input) / 4; at++) values[at] = rand() % 100 / 50.f - 1;
        }
        CHECK(expected[thread] = slicewright_infer(shared, inputs[thread], count));
    }
    misuse();
    pthread_t threads[THREADS];
    for (intptr_t i = 0; i < THREADS; i++) CHECK(!pthread_create(&threads[i], NULL, serve, (void *)i));
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    slicewright_unload(shared);
    for (int i = 0; i < THREADS; i++) check_same(slicewright_output_at(expected[i], 0), i), slicewright_release(expected[i]);
}
