/* The interface of a CPU library, and the tables that its driver walks. */
#include <stddef.h>
#include <stdint.h>

#define MOST_LANES 256

/* A stage of a kernel, wrapped to take its operands as an array. It returns 0, or 1 for a bad index. */
typedef int (*Function)(char **operands, char *scratch, int64_t task);

typedef struct {
    int64_t in_weights; /* or else in the arena */
    int64_t offset;
} Operand;

/* Tasks that may run in any order and at once. All of them end before the next step starts. */
typedef struct {
    Function function;
    uint32_t tasks, first_operand, operands;
} Step;

/* One request's tensors, and how far it got if it was stopped inside a unit. */
typedef struct {
    char *arena, *weights;
    int64_t stopped; /* 1 + the step to go on with, or 0 */
    int64_t lanes;
    uint64_t left[MOST_LANES]; /* the ranges of that step's tasks that have not run */
    int64_t shares_core;       /* whether the caller offers its core to other threads between tasks */
} Memory;

typedef struct Pool Pool;

/* A thread for each core. `scratch` holds `scratch_bytes` for each of them and for the caller.
   NULL if the threads cannot start. */
Pool *slicewright_open(const int32_t *cores, int32_t count, char *scratch, int64_t scratch_bytes);
void slicewright_close(Pool *pool);

/* Runs units `start` to `end - 1`, until `*stop` is set, and adds each one's time to `seconds[unit]`.
   Both may be NULL. Returns the first unit that has not finished, or -1 - unit after a bad index. */
int64_t slicewright_run(Pool *pool, Memory *memory, int64_t start, int64_t end, const int32_t *stop,
                        double *seconds);

#pragma GCC visibility push(hidden)
extern const Operand operands[];
extern const Step steps[];
extern const uint32_t unit_starts[]; /* unit i is steps unit_starts[i] to unit_starts[i + 1] - 1 */
#pragma GCC visibility pop
