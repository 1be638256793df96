/* Loops that reach a core's FMA peak and its memory bandwidth. LANES is the floats in a vector. */
#include <stddef.h>

typedef float vector __attribute__((vector_size(4 * LANES), aligned(4)));

/* Enough independent chains to fill every FMA pipe, and few enough for 16 registers. */
#define CHAINS 12

/* Returns the floating-point operations done. The operands are arguments so that nothing folds. */
double multiply_add(long steps, float factor, float term, float *result) {
    vector sums[CHAINS], total = {0};
    for (int chain = 0; chain < CHAINS; chain++) sums[chain] = total + (float)chain;
    for (long step = 0; step < steps; step++) {
#pragma GCC unroll 12
        for (int chain = 0; chain < CHAINS; chain++) sums[chain] = sums[chain] * factor + term;
    }
    for (int chain = 0; chain < CHAINS; chain++) total += sums[chain];
    *(vector *)result = total;
    return 2.0 * LANES * CHAINS * steps;
}

/* Reads `streams` parts of the array side by side, and returns the bytes read. */
double read_memory(const float *values, size_t count, size_t streams, float *result) {
    const vector *vectors = (const vector *)values;
    size_t length = count / LANES / streams;
    vector total = {0};
    for (size_t index = 0; index < length; index++) {
        vector sum = vectors[index];
        for (size_t stream = 1; stream < streams; stream++) sum += vectors[stream * length + index];
        total += sum;
    }
    *(vector *)result = total;
    return (double)sizeof(vector) * length * streams;
}
