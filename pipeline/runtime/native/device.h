/* A device with memory of its own, which runs a launch table. CUDA and OpenCL each supply a DeviceApi. */
#pragma once
#include "archive.h"
#include "program.h"

#define MOST_TIMERS 64

/* A program's code and weights on one device. */
typedef struct Installed {
    struct Installed *next;
    const struct DeviceApi *api;
    const Source *source;
    const Archive *archive;
    const Mapping *weights;
    int32_t device;
    int forks;
    Region region;
    struct Arena *spare;
} Installed;

#define RECENT_SIZES 32

/* One request's device memory, with a queue of its own. */
typedef struct Arena {
    Installed *installed;
    Region region;
    Layout layout;
    int64_t capacity; /* bytes on the device */
    /* With open sizes: the layout's slots, and the symbols of recent requests, each set with its serial number. */
    int64_t *values, *recent, serials[RECENT_SIZES], last_serial;
    int64_t serial; /* tells this layout from others. With open sizes it is 0 until the layout is valid */
    bool is_new;    /* whether no recent request had these sizes */
    bool has_launched; /* since the last wait */
    char *staging;  /* host memory that the device can reach */
    size_t staging_bytes, staging_used; /* its start may still be read by copies that are queued */
} Arena;

/* Each API extends those two structs. A function that frees is also called after the one that makes has failed. */
typedef struct DeviceApi {
    size_t installed_bytes, arena_bytes;
    bool (*install)(Installed *);
    void (*uninstall)(Installed *);
    bool (*open_arena)(Arena *);
    void (*close_arena)(Arena *);
    bool (*allocate)(Arena *); /* `capacity` bytes, in place of any earlier ones */
    bool (*bind)(Arena *);     /* after the layout has changed. May be NULL */
    bool (*grow_staging)(Arena *, size_t bytes);
    bool (*copy)(Arena *, int64_t offset, char *staged, size_t bytes, bool up); /* only queues it */
    /* Queues launches `first` to `end - 1`, `repeats` times over. `timer` is below MOST_TIMERS, or -1 for none. */
    bool (*submit)(Arena *, int64_t first, int64_t end, int32_t repeats, int32_t timer);
    bool (*wait)(Arena *, bool for_launches);
    bool (*read_timer)(Arena *, int32_t timer, double *seconds);
} DeviceApi;

extern const DeviceApi sw_cuda_api, sw_opencl_api;

/* Waits for all that is queued. */
bool sw_wait(Arena *arena);
bool sw_submit(Arena *arena, int64_t first, int64_t end, int32_t repeats, int32_t timer);

/* Room in the staging memory that no queued copy uses. */
char *sw_stage(Arena *arena, size_t bytes);

/* Within one call of the whole model, the last piece may still be on its way. `source` has been read in either case. */
bool sw_upload(Arena *arena, int32_t slot, const View *source, struct Workspace *workspace);

/* Returns the bytes as they came, or NULL. The view lasts until the arena is next used. */
char *sw_download(Arena *arena, int32_t slot, View *view);

/* Of a memory on a device that has been prepared. */
Arena *sw_arena_of(const Memory *memory);

/* With IEEE's rounding. */
FOR_PYTHON void sw_narrow(uint16_t *halves, const float *floats, size_t count);
FOR_PYTHON void sw_widen(float *floats, const uint16_t *halves, size_t count);

/* In a forked child, where the thread that was installing a program is gone. */
void sw_forget_installing(void);
