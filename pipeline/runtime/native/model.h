/* A bundle that is ready to run its plans. */
#pragma once
#include "bundle.h"

/* Units `start` to `end - 1` on a processor of this machine. */
typedef struct {
    const Processor *processor;
    int64_t start, end;
    int32_t compiled; /* the processor's number in the manifest */
    const char *mhz;  /* as the plan writes it, or NULL */
    Executor *executor;
} Slice;

/* A variant's plan as this machine can run it. */
typedef struct {
    Slice *slices;
    int64_t slice_count;
    struct SizeRoute { /* other slices, for requests whose work is from `least_work` to below `most_work` */
        int64_t least_work, most_work;
        Slice *slices;
        int64_t slice_count;
    } *by_size;
    int32_t size_count;
    Region region;
    struct Candidate *candidates;
    int32_t candidate_count;
    Workspace *idle;
} Route;

/* Slices of a processor that is missing here go to others, and add a line to `warning`. */
bool sw_open_route(Route *route, const Bundle *bundle, int32_t variant, int32_t threads, Message *warning);
void sw_close_route(Route *route);

struct SlicewrightModel {
    Bundle *bundle;
    bool owns_bundle;
    int32_t threads;
    Route *routes; /* by variant */
    Message warning;
};

/* The bundle must outlive it. */
FOR_PYTHON SlicewrightModel *sw_open_model(Bundle *bundle, int32_t threads);

/* For `slicewright_infer_on_gpu`. What has to pass through the host is kept in `region`, until the copies have finished. */
Memory *sw_take_gpu_inputs(Workspace *workspace, int32_t device, void *stream, Region *region);
bool sw_give_gpu_output(Workspace *workspace, Memory *memory, int32_t tensor, const Tensor *output, Region *region);
bool sw_finish_gpu_copies(Memory *memory);
