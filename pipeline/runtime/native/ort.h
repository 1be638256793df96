/* ONNX Runtime's program: the stored graph, and the sessions that have been cut from it. */
#pragma once
#include <sched.h>

#include "onnx_graph.h"
#include "ort_api.h"

typedef struct Session {
    struct Session *next; /* less recently used */
    int users;            /* the list is one */
    Region region;
    int64_t start, end;
    const char *provider;
    int32_t thread_count;
    cpu_set_t cores;
    int forks;
    Threads threads;
    Cut cut;
    int32_t *slots; /* of the inputs, and then of the outputs */
    Message label;
    void *handle;
} Session;

typedef struct {
    Program program;
    const Json *units;
    const Mapping *file, *weights;
    OnnxGraph graph;
    Session *sessions;
} OrtProgram;

/* The session for units `start` to `end - 1`, which is made on first use. Only one that `runs_alone`, and not as one
   of many that each run a unit, is worth threads of its own. */
Session *sw_take_session(OrtProgram *program, const Processor *processor, int64_t start, int64_t end, bool runs_alone);
void sw_drop_session(Session *session);

/* Keeps the calling thread, and those that it starts, on the processor's cores. Returns whether it has to
 * `sw_move_back`. */
bool sw_move_to(const Processor *processor, cpu_set_t *before);
static inline void sw_move_back(const cpu_set_t *before) { sched_setaffinity(0, sizeof *before, before); }
