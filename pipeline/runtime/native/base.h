/* What every file of the runtime uses: errors, allocation and the locks.

   A function that fails records why with `sw_fail`, and returns false, NULL or -1. Names that start with `sw_` are
   private. Those marked FOR_PYTHON are exported for the binding, which is always of the same build. */
#pragma once
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "slicewright.h"

#define FOR_PYTHON __attribute__((visibility("default")))
#define LIKE_PRINTF(position) __attribute__((format(printf, position, position + 1)))
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

typedef struct {
    char text[4096];
} Message;

/* Text that does not fit is dropped. */
LIKE_PRINTF(2) void sw_append(Message *message, const char *format, ...);

/* Returns false. The arguments may include `slicewright_error()`. */
FOR_PYTHON LIKE_PRINTF(2) bool sw_fail(int code, const char *format, ...);
#define FAIL_NULL(...) (sw_fail(__VA_ARGS__), NULL)

/* Zeroed, and never NULL for a count of 0. */
void *sw_allocate(size_t count, size_t size);

/* Allocations that are freed together. Start from zeros. */
typedef struct {
    union Block *last;
} Region;
void *sw_take(Region *region, size_t count, size_t size);
char *sw_take_text(Region *region, const char *text, size_t length);
void sw_free_region(Region *region);
#define TAKE(region, pointer, count) ((pointer) = sw_take(region, count, sizeof *(pointer)))

/* Seconds on the monotonic clock. */
double sw_now(void);

/* The whole number that `*text` starts with, which is then skipped. -1 if there is none, or it is absurdly large. */
int64_t sw_read_number(const char **text);

/* `fork` waits for both locks, so a child finds what they guard whole. Neither is held while a model runs or Python
   is called. */
extern pthread_mutex_t sw_loading; /* for opening programs and sessions; taken first */
extern pthread_mutex_t sw_lists;   /* for the process's shared lists; held for an instant */

/* How many forks lie between the first process and this one. Threads and devices do not survive a change in it. */
extern int sw_forks;
