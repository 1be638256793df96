#include "tensors.h"

static const struct {
    const char *name;
    size_t bytes;
} types[] = {
    [SLICEWRIGHT_NONE] = {"unknown", 0},        [SLICEWRIGHT_STRING] = {"object", sizeof(char *)},
    [SLICEWRIGHT_BOOL] = {"bool", 1},           [SLICEWRIGHT_FLOAT16] = {"float16", 2},
    [SLICEWRIGHT_FLOAT32] = {"float32", 4},     [SLICEWRIGHT_FLOAT64] = {"float64", 8},
    [SLICEWRIGHT_INT8] = {"int8", 1},           [SLICEWRIGHT_UINT8] = {"uint8", 1},
    [SLICEWRIGHT_INT16] = {"int16", 2},         [SLICEWRIGHT_UINT16] = {"uint16", 2},
    [SLICEWRIGHT_INT32] = {"int32", 4},         [SLICEWRIGHT_UINT32] = {"uint32", 4},
    [SLICEWRIGHT_INT64] = {"int64", 8},         [SLICEWRIGHT_UINT64] = {"uint64", 8},
    [SLICEWRIGHT_COMPLEX64] = {"complex64", 8}, [SLICEWRIGHT_COMPLEX128] = {"complex128", 16},
};

static bool holds_tensors(int32_t type) { return type == SLICEWRIGHT_SEQUENCE || type == SLICEWRIGHT_MAP; }

int32_t sw_type_named(const char *name) {
    int32_t type = name ? COUNT(types) - 1 : 0;
    while (type && strcmp(types[type].name, name)) type--;
    return type;
}

const char *sw_type_name(int32_t type) { return types[(uint32_t)type < COUNT(types) ? type : 0].name; }

size_t sw_type_bytes(int32_t type) {
    return holds_tensors(type) ? sizeof(Tensor) : types[(uint32_t)type < COUNT(types) ? type : 0].bytes;
}

int64_t sw_elements(const Tensor *tensor) {
    if (tensor->rank < 0 || tensor->rank > MOST_AXES || (tensor->rank && !tensor->shape)) return -1;
    int64_t count = 1;
    for (int32_t axis = 0; axis < tensor->rank; axis++)
        if (tensor->shape[axis] < 0 || __builtin_mul_overflow(count, tensor->shape[axis], &count)) return -1;
    return count > INT64_MAX / 256 ? -1 : count;
}

int64_t slicewright_bytes(const Tensor *tensor) {
    int64_t count = tensor && sw_type_bytes(tensor->type) ? sw_elements(tensor) : -1;
    return count < 0 ? -1 : count * (int64_t)sw_type_bytes(tensor->type);
}

bool sw_same_shape(const Tensor *a, const Tensor *b) {
    return a->rank == b->rank && (a->rank <= 0 || !memcmp(a->shape, b->shape, a->rank * sizeof *a->shape));
}

void sw_append_shape(Message *message, const Tensor *tensor) {
    sw_append(message, "(");
    for (int32_t axis = 0; axis < tensor->rank; axis++)
        sw_append(message, "%s%jd", axis ? ", " : "", (intmax_t)tensor->shape[axis]);
    sw_append(message, tensor->rank == 1 ? ",)" : ")");
}

const int64_t *sw_read_sizes(Region *region, const Json *list) {
    int64_t *sizes;
    if (list->type != JSON_ARRAY || !TAKE(region, sizes, list->count)) return NULL;
    for (int32_t i = 0; i < list->count; i++)
        if ((sizes[i] = sw_json_size(&list->items[i])) < 0) return NULL;
    return sizes;
}

bool sw_read_type(Region *region, const Json *json, Tensor *tensor) {
    tensor->type = sw_type_named(sw_text_of(json, "dtype"));
    tensor->rank = sw_json_get(json, "shape")->count;
    return (tensor->shape = sw_read_sizes(region, sw_json_get(json, "shape"))) && sw_elements(tensor) >= 0;
}

bool sw_new_tensor(Tensor *tensor, int32_t type, int32_t rank, const int64_t *shape) {
    int64_t bytes = slicewright_bytes(&(Tensor){.type = type, .rank = rank, .shape = shape});
    if (bytes < 0) return sw_fail(SLICEWRIGHT_BAD_ARGUMENT, "A tensor's type or shape is not valid.");
    /* One block: the shape, and then the data from the next cache line on. */
    size_t shape_bytes = rank * sizeof *shape;
    char *block = malloc(shape_bytes + 64 + bytes);
    if (!block) return sw_fail(SLICEWRIGHT_OUT_OF_MEMORY, "There is no room for %jd bytes.", (intmax_t)bytes);
    if (rank) memcpy(block, shape, shape_bytes);
    char *data = block + shape_bytes + -(uintptr_t)(block + shape_bytes) % 64;
    if (!sw_is_numeric(type)) memset(data, 0, bytes);
    *tensor = (Tensor){tensor->name, type, rank, (int64_t *)block, data};
    return true;
}

static bool clone_text(char **clone, const char *text) {
    if (!text) return sw_fail(SLICEWRIGHT_BAD_ARGUMENT, "A tensor of strings holds NULL.");
    return (*clone = sw_allocate(strlen(text) + 1, 1)) && strcpy(*clone, text);
}

bool sw_clone(Tensor *clone, const View *source) {
    const Tensor *original = &source->tensor;
    *clone = (Tensor){.name = clone->name};
    if (original->type == SLICEWRIGHT_NONE) return true;
    if (!sw_new_tensor(clone, original->type, original->rank, original->shape)) return false;
    int64_t count = sw_elements(clone);
    bool done = !count || original->data || sw_fail(SLICEWRIGHT_BAD_ARGUMENT, "A tensor has no data.");
    if (sw_is_numeric(clone->type)) done = done && sw_copy(&(View){.tensor = *clone}, source);
    for (int64_t i = 0; done && i < count && !sw_is_numeric(clone->type); i++)
        done = holds_tensors(clone->type)
                   ? sw_clone((Tensor *)clone->data + i, &(View){.tensor = ((Tensor *)original->data)[i]})
                   : clone_text((char **)clone->data + i, ((char **)original->data)[i]);
    if (!done) sw_free_tensor(clone);
    return done;
}

void sw_free_tensor(Tensor *tensor) {
    int64_t count = tensor->data && !sw_is_numeric(tensor->type) ? sw_elements(tensor) : 0;
    for (int64_t i = 0; i < count; i++)
        if (holds_tensors(tensor->type)) sw_free_tensor((Tensor *)tensor->data + i);
        else free(((char **)tensor->data)[i]);
    free((void *)tensor->shape);
    *tensor = (Tensor){.name = tensor->name};
}

char *sw_put_utf8(char *text, uint32_t point) {
    int following = (!point || point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
    *text++ = following ? 0xFF80 >> following | point >> 6 * following : point;
    while (following--) *text++ = 0x80 | (point >> 6 * following & 0x3F);
    return text;
}
