/* The driver, which walks a CPU library's tables of steps on a pool of threads.

   Libraries are compiled against these structs, so they are a stored format: see bundle/cpu_record.py. */
#pragma once
#include <stddef.h>
#include <stdint.h>

#define MOST_LANES 256

/* A stage of a kernel, wrapped to take its operands as an array. It returns 0, or 1 for a bad index. */
typedef int (*Function)(char **operands, char *scratch, int64_t task);

/* Where an operand lies. A movable buffer is in the arena, unless the caller has lent its own. */
enum { ARENA, WEIGHTS, FIRST_MOVABLE };

typedef struct {
    int64_t base, offset;
} Operand;

/* Tasks that may run in any order and at once. All of them end before the next step starts. */
typedef struct {
    Function function;
    uint32_t tasks, first_operand, operands;
    uint32_t rounds; /* above 1, the tasks run that often, round after round, and their numbers count on */
} Step;

typedef struct {
    const Operand *operands;
    const Step *steps;
    const uint32_t *unit_starts; /* unit i is steps unit_starts[i] to unit_starts[i + 1] - 1 */
} Tables;

/* One request's tensors, and how far it got if it was stopped inside a unit. Libraries of version 1 read it too, so
   fields are added only at the end. */
typedef struct {
    char *arena, *weights;
    int64_t stopped; /* 1 + the step to go on with, or 0 */
    int64_t lanes;
    uint64_t left[MOST_LANES]; /* the ranges of that step's tasks that have not run */
    int64_t shares_core;       /* whether the caller offers its core to other threads between tasks */
    const uintptr_t *bases;    /* by `Operand.base`. Only read for movable buffers */
    /* With open sizes, task counts, rounds and all offsets but the weights' are slots in this. It starts with the
       sizes, and follows a step's operands. */
    const int64_t *values;
    int64_t round; /* of the step at hand */
} Request;

typedef struct Pool Pool;

/* What a library's functions take. They hand it to `run` with their tables, so a library needs no driver itself. */
typedef struct Call {
    int64_t (*run)(const struct Call *, const Tables *, int64_t start, int64_t end);
    Pool *pool;
    Request *request;
    char *scratch; /* `scratch_bytes` for each of the pool's threads and for the caller */
    int64_t scratch_bytes;
    /* Each of these may be NULL. */
    const int32_t *stop;            /* the run returns early once this is set, */
    const _Atomic double *yield_at; /* or once this time on the monotonic clock has come, unless it is 0 */
    double *seconds;                /* each unit's time is added to its element */
} Call;

/* With a thread for each of the `count` cores, each is pinned to its own. Fewer move freely among them.
   NULL if the threads cannot start. */
Pool *sw_open_pool(const int32_t *cores, int32_t count, int32_t threads);
void sw_close_pool(Pool *pool);

/* Runs units `start` to `end - 1`. Returns the first that has not finished, or -1 - unit after a bad index. */
int64_t sw_run_tables(const Call *call, const Tables *tables, int64_t start, int64_t end);
