/* A device with memory of its own, which runs a launch table. CUDA and OpenCL each supply a DeviceApi. */
#pragma once
#include "archive.h"
#include "program.h"

#define MOST_TIMERS 64

/* A program's code and weights on one device. */
typedef struct Installed {
    struct Installed *next;
    const Source *source;
    const Archive *archive;
    const Mapping *weights;
    int32_t device;
    int forks;
    Region region;
    struct Arena *spare;
} Installed;

/* One request's device memory, with a queue of its own. */
typedef struct Arena {
    Installed *installed;
    char *staging; /* host memory that the device can reach */
    size_t staging_bytes;
} Arena;

/* Each API extends those two structs. A function that frees is also called after the one that makes has failed. */
typedef struct {
    size_t installed_bytes, arena_bytes;
    bool (*install)(Installed *);
    void (*uninstall)(Installed *);
    bool (*open_arena)(Arena *);
    void (*close_arena)(Arena *);
    bool (*grow_staging)(Arena *, size_t bytes);
    bool (*copy)(Arena *, int64_t offset, size_t bytes, bool up); /* from or to the staging memory. It waits */
    /* Queues launches `first` to `end - 1`, `repeats` times over. `timer` is below MOST_TIMERS, or -1 for none. */
    bool (*submit)(Arena *, int64_t first, int64_t end, int32_t repeats, int32_t timer);
    bool (*wait)(Arena *);
    bool (*read_timer)(Arena *, int32_t timer, double *seconds);
} DeviceApi;

extern const DeviceApi sw_cuda_api, sw_opencl_api;

/* With IEEE's rounding. */
FOR_PYTHON void sw_narrow(uint16_t *halves, const float *floats, size_t count);
FOR_PYTHON void sw_widen(float *floats, const uint16_t *halves, size_t count);

/* In a forked child, where the thread that was installing a program is gone. */
void sw_forget_installing(void);
