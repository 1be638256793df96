/* What the runtime asks of each kind of processor.

   A Program is one model's code and weights for one kind, opened once and shared. A Memory holds one request's tensors
   in that kind's layout. An Executor runs a program on one processor, from any number of threads. Each kind extends
   these three structs, which come first in its own. */
#pragma once
#include "files.h"
#include "tensors.h"

typedef struct Kind Kind;

/* A processor of this machine. */
typedef struct {
    const char *name, *provider;
    const int32_t *cores;
    int32_t core_count;
    int32_t threads; /* if they are fewer than the cores, they move freely among them */
    int32_t device;
} Processor;

typedef struct {
    const Kind *kind;
    Region region;
    const Source *source;
    const Json *record;
    int64_t units;
    const Json *slots; /* an object whose keys name the tensors that its memories hold */
} Program;

/* Planned for the units in order: a tensor stays valid until the last unit that reads it has run. */
typedef struct {
    Program *program;
    int32_t device;
    struct Workspace *workspace; /* that it belongs to, if any */
} Memory;

typedef struct {
    Program *program;
    Processor processor;
    Region region;
} Executor;

/* Units `start` to `end - 1`. */
typedef struct {
    int64_t start, end;
    const int32_t *stop; /* any thread sets it to ask for an early return. May be NULL */
    double *seconds;     /* the time of unit i is added to element i. May be NULL */
} Run;

/* Each function that frees is also called after the one that makes has failed. */
struct Kind {
    const char *name;
    bool has_devices; /* each with a memory of its own. Otherwise all its processors use one Memory */
    bool runs_nodes;  /* and so also reads the open constants that only steer them */
    size_t program_bytes, executor_bytes, memory_bytes;
    bool (*open)(Program *);
    void (*close)(Program *);
    bool (*accepts)(Program *, const Processor *, int64_t unit); /* beyond what the record says. May be NULL */
    bool (*start)(Executor *);
    void (*finish)(Executor *);
    bool (*prepare)(Memory *); /* for a request, unless it is prepared already */
    void (*clear)(Memory *);   /* forgets the request, and gives back what others can use */
    void (*discard)(Memory *);
    bool (*write)(Memory *, int32_t slot, const View *);
    bool (*view)(Memory *, int32_t slot, View *); /* valid until the memory is next used */
    int64_t (*run)(Executor *, Memory *, const Run *); /* returns the first unit that has not finished, or -1 */
};

#define KINDS 4
extern const Kind sw_cpu, sw_ort, sw_cuda, sw_opencl;
extern const Kind *const sw_kinds[KINDS];

/* Its place in `sw_kinds`, or -1. */
int sw_kind_named(const char *name);

/* `source` and `record` must outlive it. */
Program *sw_open_program(const Kind *kind, const Source *source, const Json *record);
FOR_PYTHON void sw_close_program(Program *program);

/* Both fail with the message for a record of the program's. */
bool sw_bad_record(const Program *program);
bool sw_check_version(const Program *program, int64_t newest);

/* The number of a tensor among the program's, or -1. */
int32_t sw_slot(const Program *program, const char *name);

/* Whether the processor can run the unit. If not, the error says why. */
FOR_PYTHON bool sw_accepts(Program *program, const Processor *processor, int64_t unit);

FOR_PYTHON Executor *sw_new_executor(Program *program, const Processor *processor);
FOR_PYTHON void sw_free_executor(Executor *executor);
FOR_PYTHON Memory *sw_new_memory(Program *program, int32_t device);
FOR_PYTHON void sw_free_memory(Memory *memory);

static inline bool sw_is_set(const int32_t *flag) { return flag && __atomic_load_n(flag, __ATOMIC_RELAXED); }

/* What Python adds to the runtime. Each may be NULL. */
typedef struct {
    /* Writes the path of the library that Python's packages have for a kind, if they have one. */
    void (*find_library)(const char *kind, Message *path);
    /* Compiles an archive's source for a compute capability, and gives each module to `sw_add_cuda_module`. */
    bool (*compile_cuda)(const char *archive, size_t size, int32_t capability, void *device);
} Hooks;
extern FOR_PYTHON Hooks sw_hooks;

/* Opens the library that is `chosen` in the options, or named by the environment's `variable`, or found by Python, or
   else `usual`. It is never closed. On failure `dlerror` says why. */
void *sw_open_library(const Kind *kind, const char *chosen, const char *variable, const char *usual);
