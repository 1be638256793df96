#include "base.h"

#include <stdarg.h>
#include <stdio.h>
#include <time.h>

static _Thread_local Message error;
static _Thread_local int error_code;

const char *slicewright_error(void) { return error.text; }

int slicewright_error_code(void) { return error_code; }

void sw_append(Message *message, const char *format, ...) {
    size_t used = strlen(message->text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message->text + used, sizeof message->text - used, format, arguments);
    va_end(arguments);
}

bool sw_fail(int code, const char *format, ...) {
    Message message;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message.text, sizeof message.text, format, arguments);
    va_end(arguments);
    strcpy(error.text, message.text);
    error_code = code;
    return false;
}

void *sw_allocate(size_t count, size_t size) {
    void *memory = calloc(MAX(count, 1), MAX(size, 1));
    if (!memory) sw_fail(SLICEWRIGHT_OUT_OF_MEMORY, "There is no room for %.0f bytes.", (double)count * size);
    return memory;
}

union Block {
    union Block *previous;
    max_align_t alignment;
};

void *sw_take(Region *region, size_t count, size_t size) {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > PTRDIFF_MAX / 2)
        return FAIL_NULL(SLICEWRIGHT_OUT_OF_MEMORY, "There is no room for %.0f bytes.", (double)count * size);
    union Block *block = sw_allocate(1, sizeof *block + bytes);
    if (!block) return NULL;
    block->previous = region->last;
    region->last = block;
    return block + 1;
}

char *sw_take_text(Region *region, const char *text, size_t length) {
    char *copy = sw_take(region, length + 1, 1);
    return copy ? memcpy(copy, text, length) : NULL;
}

void sw_free_region(Region *region) {
    for (union Block *block = region->last, *previous; block; block = previous) {
        previous = block->previous;
        free(block);
    }
}

double sw_now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

int64_t sw_read_number(const char **text) {
    int64_t number = 0;
    const char *first = *text;
    for (; **text >= '0' && **text <= '9'; ++*text) {
        if (number > INT64_MAX / 100) return -1;
        number = 10 * number + (**text - '0');
    }
    return *text == first ? -1 : number;
}
