/* Runs made-up steps on the driver, with threads delayed at random and the caller moving between cores.
   Prints what went wrong, if anything. */
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void delay(void) {
    static _Thread_local unsigned seed = 1;
    if (rand_r(&seed) % 4 == 0) usleep(rand_r(&seed) % 300);
}
#define DELAY_IN_TESTS delay
#include "driver.c"

enum { TASKS = 6, RUNS = 200, SCRATCH_BYTES = 128 };
static _Atomic int clashes, denormals;
static volatile float tiny = 1e-39f, one = 1;

static int count(char **tensors, char *scratch, int64_t task) {
    volatile char *mine = scratch;
    *mine = (char)task;
    usleep(50);
    if (*mine != task) clashes++;
    if (tiny * one != 0) denormals++;
    ((int *)tensors[0])[task]++;
    return 0;
}

const Operand operands[] = {{0, 0}};
const Step steps[] = {{count, TASKS, 0, 1}, {count, TASKS, 0, 1}};
const uint32_t unit_starts[] = {0, 1, 2};

int main(int, char **arguments) {
    int32_t cores[] = {atoi(arguments[1]), atoi(arguments[2])}, counts[TASKS] = {0};
    static char scratch[3 * SCRATCH_BYTES];
    Pool *pool = sw_open_pool(cores, 2, 2);
    Call call = {NULL, pool, &(Request){.arena = (char *)counts}, scratch, SCRATCH_BYTES};
    for (int run = 0; run < RUNS; run++) {
        cpu_set_t core;
        CPU_ZERO(&core);
        CPU_SET(cores[run % 2], &core);
        sched_setaffinity(0, sizeof core, &core);
        sw_run_tables(&call, &(Tables){operands, steps, unit_starts}, 0, 2);
    }
    sw_close_pool(pool);
    for (int task = 0; task < TASKS; task++)
        if (counts[task] != 2 * RUNS) printf("task %d ran %d times\n", task, counts[task]);
    if (clashes) printf("%d tasks shared their scratch\n", clashes);
    if (denormals) printf("%d tasks computed with denormals\n", denormals);
    if (tiny * one == 0) puts("the caller was left flushing denormals");
}
