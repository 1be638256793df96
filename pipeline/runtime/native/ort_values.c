/* Turns tensors, sequences and maps into ONNX Runtime's values, and back. */
#include "ort_api.h"

enum { ONNX_TENSOR = 1, ONNX_SEQUENCE = 2, ONNX_MAP = 3 };

static OrtValue *collection_to_ort(const Tensor *tensor) {
    int64_t count = sw_elements(tensor), made = 0;
    if (!count) return FAIL_NULL(SLICEWRIGHT_BAD_ARGUMENT, "An empty sequence inside another is not supported.");
    OrtValue **items = sw_allocate(count, sizeof *items), *value = NULL;
    while (items && made < count && (items[made] = sw_to_ort((Tensor *)tensor->data + made))) made++;
    if (made == count)
        sw_ort_ok(ORT.CreateValue(items, count, tensor->type == SLICEWRIGHT_MAP ? ONNX_MAP : ONNX_SEQUENCE, &value));
    while (made) ORT.ReleaseValue(items[--made]);
    free(items);
    return value;
}

OrtValue *sw_to_ort(const Tensor *tensor) {
    OrtValue *value = NULL;
    if (tensor->type < 0) return collection_to_ort(tensor);
    if (tensor->type != SLICEWRIGHT_STRING) {
        sw_ort_ok(ORT.CreateTensorWithDataAsOrtValue(ORT.host_memory, tensor->data, slicewright_bytes(tensor),
                                                     tensor->shape, tensor->rank, tensor->type, &value));
    } else if (sw_ort_ok(
                   ORT.CreateTensorAsOrtValue(ORT.allocator, tensor->shape, tensor->rank, tensor->type, &value)) &&
               !sw_ort_ok(ORT.FillStringTensor(value, tensor->data, sw_elements(tensor)))) {
        return ORT.ReleaseValue(value), NULL;
    }
    return value;
}

OrtValue *sw_empty_sequence(const Program *program, int32_t type) {
    /* ONNX of version 7 and operator set 13, with one node, y = SequenceEmpty(dtype), and the type at the end. */
    char model[] = "\x08\x07\x42\x02\x10\x0d\x3a\x2a\x12\x01g\x62\x03\x0a\x01y"
                   "\x0a\x20\x12\x01y\x22\x0dSequenceEmpty\x2a\x0c\x0a\x05" "dtype\xa0\x01\x02\x18";
    model[sizeof model - 1] = type;
    OrtValue *value = NULL;
    pthread_mutex_lock(&sw_loading);
    void *session = sw_new_ort_session(program, &(Processor){0}, ONE_THREAD, model, sizeof model, NULL);
    if (session) {
        sw_ort_ok(ORT.Run(session, NULL, NULL, NULL, 0, &(const char *){"y"}, 1, &value));
        ORT.ReleaseSession(session);
    }
    pthread_mutex_unlock(&sw_loading);
    return value;
}

static bool read_type(OrtValue *value, Tensor *found, int64_t *shape) {
    void *info;
    size_t rank = 0;
    if (!sw_ort_ok(ORT.GetTensorTypeAndShape(value, &info))) return false;
    bool read = sw_ort_ok(ORT.GetTensorElementType(info, &found->type)) &&
                sw_ort_ok(ORT.GetDimensionsCount(info, &rank)) &&
                sw_ort_ok(ORT.GetDimensions(info, shape, MIN(rank, MOST_AXES)));
    ORT.ReleaseTensorTypeAndShapeInfo(info);
    found->rank = rank, found->shape = shape;
    return read &&
           (slicewright_bytes(found) >= 0 ||
            sw_fail(SLICEWRIGHT_ORT_FAILED, "It made a tensor of ONNX type %d, which is not supported.", found->type));
}

static bool read_strings(OrtValue *value, Tensor *tensor) {
    size_t count = sw_elements(tensor), bytes, *starts = NULL;
    char *all = NULL, **strings = tensor->data;
    Region region = {0};
    bool read = sw_ort_ok(ORT.GetStringTensorDataLength(value, &bytes)) && TAKE(&region, all, bytes) &&
                TAKE(&region, starts, count) && sw_ort_ok(ORT.GetStringTensorContent(value, all, bytes, starts, count));
    for (size_t i = 0; read && i < count; i++) {
        size_t length = (i + 1 < count ? starts[i + 1] : bytes) - starts[i];
        read = (strings[i] = sw_allocate(length + 1, 1)) && memcpy(strings[i], all + starts[i], length);
    }
    sw_free_region(&region);
    return read;
}

static bool read_tensor(OrtValue *value, Tensor *tensor, bool borrow) {
    int64_t shape[MOST_AXES], *kept;
    View found = {0};
    if (!read_type(value, &found.tensor, shape)) return false;
    int32_t type = found.tensor.type, rank = found.tensor.rank;
    if (type == SLICEWRIGHT_STRING) return sw_new_tensor(tensor, type, rank, shape) && read_strings(value, tensor);
    if (!sw_ort_ok(ORT.GetTensorMutableData(value, &found.tensor.data))) return false;
    if (!borrow) return sw_clone(tensor, &found);
    if (!(kept = sw_allocate(rank, sizeof *kept))) return false;
    *tensor = (Tensor){tensor->name, type, rank, memcpy(kept, shape, rank * sizeof *kept), found.tensor.data};
    return true;
}

static bool read_collection(OrtValue *value, int32_t type, Tensor *tensor) {
    size_t count;
    bool read = sw_ort_ok(ORT.GetValueCount(value, &count)) && sw_new_tensor(tensor, type, 1, &(int64_t){count});
    for (size_t i = 0; read && i < count; i++) {
        OrtValue *item;
        if (!sw_ort_ok(ORT.GetValue(value, i, ORT.allocator, &item))) return false;
        read = sw_from_ort(item, (Tensor *)tensor->data + i, false);
        ORT.ReleaseValue(item);
    }
    return read;
}

bool sw_from_ort(OrtValue *value, Tensor *tensor, bool borrow) {
    int present = 0, kind;
    *tensor = (Tensor){.name = tensor->name};
    if (value && !sw_ort_ok(ORT.HasValue(value, &present))) return false;
    if (!present) return true;
    bool read = sw_ort_ok(ORT.GetValueType(value, &kind)) &&
                (kind == ONNX_TENSOR
                     ? read_tensor(value, tensor, borrow)
                     : read_collection(value, kind == ONNX_MAP ? SLICEWRIGHT_MAP : SLICEWRIGHT_SEQUENCE, tensor));
    if (!read) sw_free_tensor(tensor);
    return read;
}
