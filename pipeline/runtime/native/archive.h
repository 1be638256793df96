/* The zip archive in a GPU target's library: its launch table and device code. See bundle/device_library.py. */
#pragma once
#include "formulas.h"
#include "tensors.h"

#define STATUS_BYTES 4 /* the arena starts with the word that a kernel sets when an index is out of range */

typedef struct {
    const char *name, *data;
    size_t size;
} Member;

typedef struct {
    bool in_weights; /* or else in the arena */
    int64_t offset, bytes;
} Argument;

typedef struct {
    size_t kernel;
    int64_t blocks, threads, shared;
    int32_t argument_count;
    Argument *arguments;
    int32_t size_count, *sizes; /* the arguments after those */
} Launch;

/* Where one request's tensors lie, and what is launched for it. */
typedef struct {
    Launch *launches;
    Placement *placements;
    int64_t arena_bytes;
} Layout;

typedef struct {
    const char *data;
    size_t size;
    Member *members;
    size_t member_count;
    const Member *preamble;
    Member *kernels; /* their sources, named by their symbols */
    size_t kernel_count;
    Layout typical;
    struct OpenTable *open; /* NULL if all requests have that layout */
    int64_t launch_count, units, weight_bytes;
    const int64_t *starts;  /* unit i is launches starts[i] to starts[i + 1] - 1 */
    int64_t *checks_before; /* for each launch and for the end: how many earlier launches can set the status */
    const Json *tensors;
    bool *halved; /* for each tensor: whether it lies as float16, and is float32 for everyone else */
} Archive;

/* False if it is damaged. `data` must outlive it. */
bool sw_read_archive(Region *region, const char *data, size_t size, int64_t weight_bytes, Archive *archive);

/* The rest is for a table with open sizes. `sw_read_open_table` is part of reading the archive. */
bool sw_read_open_table(Region *region, const Json *json, Archive *archive);
int32_t sw_symbol_count(const Archive *archive);

/* A layout that `sw_lay_out` can fill, and the room for its slots. */
int64_t *sw_new_layout(Region *region, const Archive *archive, Layout *layout);

/* Starts `values` with the symbols: `known` of them from `sizes`, and the others typical. */
void sw_set_symbols(const Archive *archive, int64_t *values, const int64_t *sizes, int32_t known);

/* For the symbols at the start of `values`. */
bool sw_lay_out(const Archive *archive, int64_t *values, Layout *layout);
