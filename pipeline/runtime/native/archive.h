/* The zip archive in a GPU target's library: its launch table and device code. See bundle/device_library.py. */
#pragma once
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
    int64_t blocks, threads;
    int32_t argument_count;
    Argument *arguments;
} Launch;

typedef struct {
    const char *data;
    size_t size;
    Member *members;
    size_t member_count;
    const Member *preamble;
    Member *kernels; /* their sources, named by their symbols */
    size_t kernel_count;
    Launch *launches;
    int64_t launch_count, units, arena_bytes;
    const int64_t *starts;  /* unit i is launches starts[i] to starts[i + 1] - 1 */
    int64_t *checks_before; /* for each launch and for the end: how many earlier launches can set the status */
    const Json *tensors;
    const Placement *placements;
    bool *halved; /* for each tensor: whether it lies as float16, and is float32 for everyone else */
} Archive;

/* False if it is damaged. `data` must outlive it. */
bool sw_read_archive(Region *region, const char *data, size_t size, int64_t weight_bytes, Archive *archive);
