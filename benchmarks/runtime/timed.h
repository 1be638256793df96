/* What `timed.c` asks of a contender. The model has one input, "input", with four axes. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

void load(const char *path, int threads, float *data, const int64_t *shape);

/* The first value of the first output. */
float infer(void);
