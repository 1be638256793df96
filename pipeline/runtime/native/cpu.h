/* The CPU's program, memory and executor. */
#pragma once
#include "formulas.h"
#include "turns.h"

typedef int64_t (*SliceFunction)(const Call *);

typedef struct {
    int32_t base;
    int32_t offset; /* these three are slots, if the sizes are open */
    const int32_t *shape, *strides;
    bool counted; /* its length is a late size, which the kernel that makes it writes just before it */
} CpuTensor;

typedef struct {
    Program program;
    bool is_version_1;
    const Mapping *weights;
    const Json *library_names; /* by processor. The libraries differ only in their slice functions */
    void **libraries;
    const Placement *placements;
    int64_t arena_bytes, scratch_bytes; /* with open sizes, these and the placements are a typical request's */
    CpuTensor *tensors;
    const Json *movable;    /* the names of the inputs and outputs that fill a movable buffer each */
    const int64_t *typical; /* NULL if the sizes are fixed */
    Formulas formulas;
    int32_t arena_slot, scratch_slot;
} CpuProgram;

typedef struct {
    Memory memory;
    Pages arena;
    Request request;
    uintptr_t *bases;
    int64_t *values, arena_bytes, scratch_bytes;
    int32_t known;                                /* how many sizes were known when it was prepared */
    int64_t shape[MOST_AXES], strides[MOST_AXES]; /* of the last view */
} CpuMemory;

bool sw_read_cpu_tensors(CpuProgram *cpu);
bool sw_prepare_cpu_memory(Memory *memory);
bool sw_view_cpu_tensor(Memory *memory, int32_t slot, View *view);

/* A library of version 1 has a driver of its own, and so threads of its own. */
typedef struct {
    void *(*open)(const int32_t *cores, int32_t count, char *scratch, int64_t scratch_bytes);
    int64_t (*run)(void *pool, Request *, int64_t start, int64_t end, const int32_t *stop, double *seconds);
    void (*close)(void *pool);
    void *pool;
    int forks; /* as they stood when the pool was opened */
    Pages scratch;
} OwnDriver;

typedef struct {
    Executor executor;
    Crew *crew;
    int64_t (*run_units)(const Call *, int64_t start, int64_t end);
    struct {
        SliceFunction function;
        int64_t end;
    } *slices; /* the exported slice that starts at each unit, looked up when it is first run */
    void *library;
    OwnDriver own;
} CpuExecutor;

bool sw_find_own_driver(CpuExecutor *executor);

/* Returns like the driver, or INT64_MIN if the threads cannot start. */
int64_t sw_run_own_driver(CpuExecutor *executor, const Call *call, int64_t start, int64_t end);
void sw_close_own_driver(CpuExecutor *executor);
