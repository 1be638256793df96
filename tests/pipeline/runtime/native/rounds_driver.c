/* Stops a step of many rounds again and again. Prints what went wrong, if anything. */
#define _GNU_SOURCE
#include <stdio.h>

#include "driver.c"

enum { TASKS = 3, ROUNDS = 200 };
static _Atomic int counts[TASKS * ROUNDS], finished, early;
static int32_t stop;

static int count(char **tensors, char *scratch, int64_t task) {
    if (finished < task / TASKS * TASKS) early++;
    if (task % 7 == 0) __atomic_store_n(&stop, 1, __ATOMIC_RELAXED);
    counts[task]++;
    finished++;
    return 0;
}

int main(int, char **arguments) {
    int32_t cores[] = {atoi(arguments[1]), atoi(arguments[2])}, runs = 1;
    static char scratch[3];
    Pool *pool = sw_open_pool(cores, 2, 2);
    Call call = {NULL, pool, &(Request){0}, scratch, 1, &stop};
    Tables tables = {NULL, (Step[]){{count, TASKS, 0, 0, ROUNDS}}, (uint32_t[]){0, 1}};
    for (; sw_run_tables(&call, &tables, 0, 1) == 0; runs++) stop = 0;
    sw_close_pool(pool);
    for (int task = 0; task < TASKS * ROUNDS; task++)
        if (counts[task] != 1) printf("task %d ran %d times\n", task, counts[task]);
    if (early) printf("%d tasks began before the last round had ended\n", early);
    if (runs < ROUNDS / 4) printf("it stopped only %d times\n", runs);
}
