/* An opened bundle, and the requests that run on it. bundle/manifest.py describes what is read. */
#pragma once
#include "formulas.h"
#include "program.h"

#define FROM_CALLER (-1) /* in place of the number of the unit that makes a tensor */

typedef struct {
    int32_t count, *items;
} Numbers;

/* A tensor that the model or a unit reads or makes. */
typedef struct {
    Tensor info; /* with rank -1 if its shape depends on data, or if it is a sequence. Only a constant has data */
    int64_t maker;
    bool is_constant;
    const int32_t *shape_slots; /* if the inputs' shapes tell its shape, which is open. `info` has -1 for such an axis */
    const int32_t *value_slots; /* of an open constant, which can be computed once `symbols` sizes are known */
    int64_t symbols;
} NamedTensor;

#define LARGEST_SIZE 2147483646 /* the end of a range that was not narrowed */

/* A variant's open sizes. The first `given` are read from the inputs, and the others from what units make. */
typedef struct {
    Formulas formulas;
    struct Symbol *symbols;
    struct Requirement *requirements;
    int32_t given, requirement_count;
    int32_t work; /* the slot that chooses among a plan's slices by size */
} Sizes;

typedef struct {
    Numbers inputs, outputs; /* among the variant's tensors */
} Unit;

/* The model for one set of input shapes. Safe to share between threads. */
typedef struct {
    Region region;
    const Source *source;
    const Json *json;
    NamedTensor *tensors; /* sorted by name */
    int32_t tensor_count;
    Numbers inputs, outputs;
    Sizes sizes;
    Unit *units;
    int64_t unit_count;
    Program *programs[KINDS];
    bool borrowed[KINDS];
} Variant;

/* `source` and `json` must outlive it. */
Variant *sw_open_variant(const Source *source, const Json *json);
FOR_PYTHON void sw_close_variant(Variant *variant);

/* Its number among the variant's tensors, or -1. */
int32_t sw_find_tensor(const Variant *variant, const char *name);

/* The record of a kind's code, which is missing if the variant has none. */
const Json *sw_record(const Variant *variant, int kind);

/* That kind's code and weights, checked and opened on first use. */
Program *sw_program(Variant *variant, int kind);

bool sw_read_open_sizes(Variant *variant);

/* Fills all slots for inputs of the right ranks. If they do not suit the model, the error is a clause that says why. */
bool sw_size_request(const Variant *variant, const Tensor *inputs, int64_t *values);

/* An open axis, by its range or its name. */
void sw_append_size(Message *message, const Variant *variant, int32_t slot);

void sw_compute_constant(const NamedTensor *tensor, const int64_t *values, void *data);

typedef struct {
    Region region;
    Source source;
    const Json *manifest;
    Variant **variants;
    int32_t variant_count;
    Tensor *inputs, *outputs; /* what all variants have in common */
    int32_t input_count, output_count;
} Bundle;

/* Reads the manifest, and checks that every file is there in full. No code is loaded yet. */
FOR_PYTHON Bundle *sw_open_bundle(const char *folder, const SlicewrightOptions *options);
FOR_PYTHON void sw_close_bundle(Bundle *bundle);

/* The part of that which needs no file: the variants, and their descriptions. */
bool sw_read_manifest(Bundle *bundle);

/* The number of the variant that takes these inputs, or -1. `ordered` gets them in the model's order. */
int32_t sw_match(const Bundle *bundle, const Tensor *inputs, size_t count, Tensor *ordered);

/* Whether this variant takes the inputs' shapes, which are in the model's order. `values` gets its slots. */
bool sw_check_shapes(const Variant *variant, const Tensor *ordered, int64_t *values);

/* One request's tensors, wherever its units have run. It serves one request at a time, from any thread, and is reused.

   Begin; then hand over and run, for consecutive ranges of units; then read the outputs, and end. A unit that was
   stopped midway must go on in the same memory: it may have overwritten its inputs. */
typedef struct Workspace {
    struct Workspace *next; /* while it is idle */
    Variant *variant;
    Region region;
    struct Held {
        const Tensor *given; /* for an input */
        Memory *home;        /* where its unit ran */
        uint64_t copies;     /* a bit for each memory that has it */
    } *held;                 /* by tensor */
    Tensor *inputs;
    int64_t *sizes;  /* by slot */
    int32_t known;   /* how many symbols */
    void **computed; /* by tensor: room for an open constant */
    /* If the caller lends its buffers for the whole request, kernels may use the inputs and these outputs in place. */
    bool is_lent;
    const Tensor *outputs;
    size_t output_count;
    int32_t threads;      /* the most that such a request may run on, or 0 for no limit */
    struct Pool *copiers; /* those that share its large copies */
    int memory_count;
    struct {
        Memory *memory;
        int32_t *slots; /* by tensor */
    } memories[64];
} Workspace;

FOR_PYTHON Workspace *sw_new_workspace(Variant *variant);
FOR_PYTHON void sw_free_workspace(Workspace *workspace);

/* Within one call of the whole model nobody times the steps, so each is queued behind the last with no wait. */
static inline bool sw_is_one_call(const Workspace *workspace) { return workspace && workspace->is_lent; }

/* As `sw_copy`, to a target without gaps. Each piece is then given to `forward`, perhaps in another thread.
   `workspace` and `forward` may be NULL. */
typedef bool (*Forward)(void *context, char *piece, size_t bytes);
bool sw_copy_in_pieces(Workspace *workspace, const View *target, const View *source, Forward forward, void *context);

/* Takes checked inputs in the model's order. Their data are read when first needed, and must not change until the end. */
FOR_PYTHON bool sw_begin_request(Workspace *workspace, const Tensor *inputs);

/* The caller's buffer for an input or output, if it is lent. */
const Tensor *sw_lent(const Workspace *workspace, const char *name);

/* The end of the first unit from `start` on that tells a size which is not known yet, or INT64_MAX. */
int64_t sw_next_size(const Workspace *workspace, int64_t start);

/* Reads and checks the sizes that the units before `end` have told. */
bool sw_learn_sizes(Workspace *workspace, int64_t end);

/* Gives back what other requests can use. */
FOR_PYTHON void sw_end_request(Workspace *workspace);

/* The workspace's memory for a program on a device, after copying in whatever units `start` to `end - 1` read that is
   not there yet. */
FOR_PYTHON Memory *sw_hand_over(Workspace *workspace, Program *program, int32_t device, int64_t start, int64_t end);

/* Runs units, in a memory that a workspace has or in a lone one. Returns the first that has not finished, or -1. */
FOR_PYTHON int64_t sw_run(Executor *executor, Memory *memory, int64_t start, int64_t end, const int32_t *stop,
                          double *seconds);

/* A tensor that is still live: an input, a constant output, or what a unit made. Valid until the workspace is next used. */
bool sw_view(Workspace *workspace, int32_t tensor, View *view);
