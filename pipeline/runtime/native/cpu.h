/* The CPU's program, memory and executor. */
#pragma once
#include "turns.h"

typedef int64_t (*SliceFunction)(const Call *);

typedef struct {
    Program program;
    bool is_version_1;
    const Mapping *weights;
    const Json *library_names; /* by processor. The libraries differ only in their slice functions */
    void **libraries;
    const Placement *placements;
    int64_t arena_bytes, scratch_bytes;
} CpuProgram;

typedef struct {
    Memory memory;
    Pages arena;
    Request request;
} CpuMemory;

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
