/* Tensors in the host's memory: their types, and copying them between layouts. */
#pragma once
#include "json.h"

#define MOST_AXES 64

typedef SlicewrightTensor Tensor;

/* A tensor in any layout. */
typedef struct {
    Tensor tensor;
    const int64_t *strides; /* in elements; NULL if it is dense and row-major */
    bool lasts;             /* unchanged to the end of the request, so it need not be copied */
} View;

/* By NumPy's names. An unknown one is SLICEWRIGHT_NONE. */
int32_t sw_type_named(const char *name);
const char *sw_type_name(int32_t type);
size_t sw_type_bytes(int32_t type);
static inline bool sw_is_numeric(int32_t type) { return type > 0 && type != SLICEWRIGHT_STRING; }

/* -1 if a size is not known, or if there are too many. */
int64_t sw_elements(const Tensor *tensor);

bool sw_same_shape(const Tensor *a, const Tensor *b);

/* As Python writes a tuple. */
void sw_append_shape(Message *message, const Tensor *tensor);

/* Reads a list of sizes. NULL if it is not one. */
const int64_t *sw_read_sizes(Region *region, const Json *list);

/* Reads {"shape": [...], "dtype": "..."}. */
bool sw_read_type(Region *region, const Json *json, Tensor *tensor);

/* Numbers only. Fails unless the two have the same type and shape. */
bool sw_copy(const View *target, const View *source);

/* Gives `tensor` this type and shape and room for its data, which `sw_free_tensor` frees. Its name stays.
   Elements that are not numbers start as zeros, and are freed with it. */
bool sw_new_tensor(Tensor *tensor, int32_t type, int32_t rank, const int64_t *shape);
bool sw_clone(Tensor *clone, const View *source);
void sw_free_tensor(Tensor *tensor);

/* Reads NumPy's .npy format into a new tensor. False, with no message, if the bytes are not in it. */
bool sw_read_npy(Tensor *tensor, const char *data, size_t size);

/* Returns the end of the one to four bytes that it writes. A zero takes two, so that it ends no string. */
char *sw_put_utf8(char *text, uint32_t point);

/* Where a tensor lies in an arena. */
typedef struct {
    View view; /* with no data */
    int64_t offset, bytes; /* from its first element to just past its last */
} Placement;

/* Reads a record's "tensors", in their order. NULL if one is not valid or lies outside the arena. */
Placement *sw_read_placements(Region *region, const Json *tensors, int64_t arena_bytes);

/* The tensor, if its first element is at `start`. */
View sw_placed(const Placement *placement, char *start);
