/* Reads NumPy's .npy format, in which a bundle keeps the outputs that are constants. */
#include <stdio.h>

#include "tensors.h"

/* What follows `key` in the header, or "". */
static const char *after(const char *header, const char *key) {
    const char *found = strstr(header, key);
    return found ? found + strlen(key) : "";
}

/* From a description such as "<f4". Text has `*width` bytes an element, four for each character. */
static int32_t read_type(const char *text, int64_t *width) {
    if ((*text != '<' && *text != '|') || !text[1]) return SLICEWRIGHT_NONE;
    char letter = text[1], name[40];
    text += 2;
    if ((*width = sw_read_number(&text)) < 0 || *width > 1 << 28) return SLICEWRIGHT_NONE;
    if (letter == 'U') return *width *= 4, SLICEWRIGHT_STRING;
    if (letter == 'b') return *width == 1 ? SLICEWRIGHT_BOOL : SLICEWRIGHT_NONE;
    const char *stem = letter == 'f' ? "float" : letter == 'i' ? "int" : letter == 'u' ? "uint" : "complex";
    snprintf(name, sizeof name, "%s%jd", stem, (intmax_t)*width * 8);
    return strchr("fiuc", letter) ? sw_type_named(name) : SLICEWRIGHT_NONE;
}

static bool read_texts(Tensor *tensor, const View *stored, int64_t width) {
    if (!sw_new_tensor(tensor, SLICEWRIGHT_STRING, stored->tensor.rank, stored->tensor.shape)) return false;
    for (int64_t i = 0, count = sw_elements(tensor); i < count; i++) {
        int64_t position = stored->strides ? 0 : i;
        for (int64_t axis = tensor->rank - 1, rest = i; stored->strides && axis >= 0; rest /= tensor->shape[axis--])
            position += rest % tensor->shape[axis] * stored->strides[axis];
        char *text = ((char **)tensor->data)[i] = sw_allocate(width + 1, 1);
        if (!text) return sw_free_tensor(tensor), false;
        uint32_t point;
        for (int64_t at = 0; at < width; at += 4) {
            memcpy(&point, (char *)stored->tensor.data + position * width + at, 4);
            if (point) text = sw_put_utf8(text, point);
        }
    }
    return true;
}

bool sw_read_npy(Tensor *tensor, const char *data, size_t size) {
    uint16_t length;
    if (size < 10 || memcmp(data, "\x93NUMPY\x01", 7)) return false; /* later versions are for records */
    memcpy(&length, data + 8, 2);
    Message header = {""};
    if (length >= sizeof header.text || size < 10u + length) return false;
    memcpy(header.text, data + 10, length);

    int64_t shape[MOST_AXES], strides[MOST_AXES], width = 0;
    View stored = {.tensor = {.shape = shape, .data = (char *)data + 10 + length}};
    stored.tensor.type = read_type(after(header.text, "'descr': '"), &width);
    for (const char *text = after(header.text, "'shape': ("); *text != ')'; text += strspn(text, ", "))
        if (stored.tensor.rank == MOST_AXES || (shape[stored.tensor.rank++] = sw_read_number(&text)) < 0) return false;
    int64_t count = sw_elements(&stored.tensor);
    if (!stored.tensor.type || count < 0 || !width || (uint64_t)count > (size - 10 - length) / width) return false;
    if (*after(header.text, "'fortran_order': ") == 'T' && count) {
        for (int64_t axis = 0, step = 1; axis < stored.tensor.rank; step *= shape[axis++]) strides[axis] = step;
        stored.strides = strides;
    }
    return stored.tensor.type == SLICEWRIGHT_STRING ? read_texts(tensor, &stored, width) : sw_clone(tensor, &stored);
}
