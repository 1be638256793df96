/* timed PATH THREADS SIDE CALLS: runs a model on an image of ones. Prints the first value of its result, the time on the
   monotonic clock at which that was there, and the seconds for each of CALLS more. */
#include "timed.h"

#include <time.h>

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

int main(int count, char **arguments) {
    if (count != 5) return 2;
    int64_t side = atoi(arguments[3]), calls = atoi(arguments[4]), shape[] = {1, 3, side, side};
    float *image = malloc(3 * side * side * sizeof *image);
    for (int64_t i = 0; i < 3 * side * side; i++) image[i] = 1;
    load(arguments[1], atoi(arguments[2]), image, shape);
    float first = infer();
    double ready = now();
    for (int64_t i = 0; i < calls; i++) infer();
    printf("%.9g %.9f %.12f\n", first, ready, calls ? (now() - ready) / calls : 0);
}
