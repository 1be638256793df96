/* Runs a CPU library's steps on a pool of pinned threads, of which the caller is one.

   A step's tasks are dealt out as one range, or lane, for each thread, so a core keeps working on the part of
   the image that is in its cache. A thread that has finished takes tasks from the far end of other lanes.
   The caller waits for tasks, never for threads, so a thread that is late or descheduled delays nothing.

   Between cores on different dies a cache line takes five times as long to move, so few are shared: a thread
   watches one counter between steps, and reports its tasks once a step. */
#include "driver.h"
#include "float_mode.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define MOST_OPERANDS 4096
#define LINGER_SECONDS 2e-4 /* threads stay awake this long after a run: waking them costs about as much */
#define LINE _Alignas(128)
#ifndef DELAY_IN_TESTS
#define DELAY_IN_TESTS() /* marks where it matters most that a thread may be descheduled */
#endif

typedef struct {
    LINE _Atomic uint64_t tasks; /* the next in the low half, the end in the high half */
} Lane;

typedef struct {
    LINE _Atomic uint32_t awake;
    Pool *pool;
    int32_t core; /* or -1 for any of the pool's */
    pthread_t thread;
} Worker;

struct Pool {
    Lane lanes[MOST_LANES];
    Worker workers[MOST_LANES];
    LINE _Atomic uint32_t done, failed;
    LINE _Atomic int32_t caller, closing; /* the caller is the worker it stands in for, or -1 */
    LINE _Atomic uint32_t steps_dealt, lanes_in_use;
    /* Only read by a thread that holds a task, which the step cannot end without. */
    Function function;
    int64_t first_task;
    char *operands[MOST_OPERANDS];
    char *scratch; /* the caller's comes first: the worker that it stands in for may be late from the run before */
    int64_t scratch_bytes;
    LINE int32_t count, threads;
    cpu_set_t cores;
    int has_every_core;
    pid_t process;
    double next_offer;
};

/* A run, as its caller sees it. */
typedef struct {
    const Call *call;
    const Tables *tables;
    int32_t caller;
    int yields; /* set only after a task, so that every turn gets somewhere */
} Walk;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static void pause_briefly(uint32_t *spins) {
    if (++*spins % 1024 == 0) sched_yield(); /* the thread that is waited for may need this core */
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static int64_t value_of(const Request *request, int64_t entry) {
    return request->values ? request->values[entry] : entry;
}

static uint32_t length(uint64_t tasks) { return (uint32_t)(tasks >> 32) - (uint32_t)tasks; }

static int64_t take(Lane *lane, int from_front) {
    uint64_t tasks = atomic_load(&lane->tasks);
    while (length(tasks)) {
        uint64_t rest = from_front ? tasks + 1 : tasks - (1ull << 32);
        if (atomic_compare_exchange_weak(&lane->tasks, &tasks, rest))
            return from_front ? (uint32_t)tasks : (int64_t)(rest >> 32);
    }
    return -1;
}

/* Returns whether there was a task to run. */
static int run_task(Pool *pool, int32_t worker, int is_caller) {
    DELAY_IN_TESTS();
    int64_t task = take(&pool->lanes[worker], 1);
    uint32_t lanes = atomic_load(&pool->lanes_in_use);
    for (uint32_t other = 1; task < 0 && other < lanes; other++)
        task = take(&pool->lanes[(worker + other) % lanes], 0);
    if (task < 0) return 0;
    DELAY_IN_TESTS();
    char *scratch = pool->scratch + (is_caller ? 0 : worker + 1) * pool->scratch_bytes;
    if (pool->function(pool->operands, scratch, pool->first_task + task)) atomic_store(&pool->failed, 1);
    return 1;
}

static void join_step(Pool *pool, int32_t worker) {
    uint32_t ran = 0;
    while (run_task(pool, worker, 0)) ran++;
    if (ran) atomic_fetch_add(&pool->done, ran);
}

static void wake(Worker *worker) {
    if (!atomic_exchange(&worker->awake, 1)) syscall(SYS_futex, &worker->awake, FUTEX_WAKE_PRIVATE, 1);
}

static int is_needed(Pool *pool, int32_t worker) {
    int32_t caller = atomic_load(&pool->caller);
    return caller >= 0 && caller != worker;
}

static void *work(void *argument) {
    Worker *self = argument;
    Pool *pool = self->pool;
    int32_t number = (int32_t)(self - pool->workers);
    cpu_set_t core;
    CPU_ZERO(&core);
    if (self->core >= 0) CPU_SET(self->core, &core);
    sched_setaffinity(0, sizeof core, self->core < 0 ? &pool->cores : &core);
    swap_float_mode(KERNEL_FLOAT_MODE);
    uint32_t spins = 0, joined = 0;
    double idle_since = 0;
    while (!atomic_load(&pool->closing)) {
        if (is_needed(pool, number)) {
            while (is_needed(pool, number)) {
                uint32_t dealt = atomic_load(&pool->steps_dealt);
                if (dealt != joined) join_step(pool, number);
                else pause_briefly(&spins);
                joined = dealt;
            }
            idle_since = now();
        } else if (atomic_load(&pool->caller) < 0 && now() - idle_since < LINGER_SECONDS) {
            pause_briefly(&spins);
        } else {
            atomic_store(&self->awake, 0);
            DELAY_IN_TESTS();
            if (!is_needed(pool, number) && !atomic_load(&pool->closing))
                syscall(SYS_futex, &self->awake, FUTEX_WAIT_PRIVATE, 0, NULL);
            atomic_store(&self->awake, 1);
        }
    }
    return NULL;
}

Pool *sw_open_pool(const int32_t *cores, int32_t count, int32_t threads) {
    Pool *pool = aligned_alloc(_Alignof(Pool), sizeof(Pool));
    if (!pool) return NULL;
    memset(pool, 0, sizeof(Pool));
    pool->count = threads < MOST_LANES ? threads : MOST_LANES;
    pool->process = getpid();
    atomic_store(&pool->caller, -1);
    for (int32_t i = 0; i < count; i++) CPU_SET(cores[i], &pool->cores);
    pool->has_every_core = CPU_COUNT(&pool->cores) == sysconf(_SC_NPROCESSORS_CONF);
    for (int32_t i = 0; i < pool->count; i++)
        pool->workers[i] = (Worker){.pool = pool, .core = threads < count ? -1 : cores[i]};
    /* The caller stands in for the worker on its own core or, if none is pinned, always for the last. */
    int32_t wanted = pool->count - (threads < count || count == 1);
    sigset_t all, before; /* signals belong to the application's threads */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    for (Worker *worker = pool->workers; pool->threads < wanted; worker++, pool->threads++)
        if (pthread_create(&worker->thread, NULL, work, worker)) break;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (pool->threads == wanted) return pool;
    sw_close_pool(pool);
    return NULL;
}

void sw_close_pool(Pool *pool) {
    atomic_store(&pool->closing, 1);
    /* A forked child has none of the threads: its caller runs every task. */
    for (int32_t i = 0; i < pool->threads && pool->process == getpid(); i++) {
        wake(&pool->workers[i]);
        pthread_join(pool->workers[i].thread, NULL);
    }
    free(pool);
}

static int is_set(const int32_t *stop) { return stop && __atomic_load_n(stop, __ATOMIC_RELAXED); }

/* Linux can leave a thread that has woken waiting for the next tick, 4 ms away. One that keeps the core for
   long is a competitor and no client, and is then left to take its fair share by itself for a while. */
static void offer_core(Pool *pool) {
    double before = now();
    if (before < pool->next_offer) return;
    sched_yield();
    double away = now() - before;
    pool->next_offer = before + (away > 2e-3 ? 20 * away : 3e-4);
}

/* Runs the tasks in `request->left`, and leaves there those that a stop kept back. Returns their number. */
static uint32_t run_step(Walk *walk, const Step *step) {
    const Call *call = walk->call;
    Pool *pool = call->pool;
    Request *request = call->request;
    for (uint32_t i = 0; i < step->operands; i++) {
        const Operand *operand = &walk->tables->operands[step->first_operand + i];
        uintptr_t base = operand->base >= FIRST_MOVABLE
                             ? request->bases[operand->base]
                             : (uintptr_t)(operand->base ? request->weights : request->arena);
        pool->operands[i] =
            (char *)(base + (operand->base == WEIGHTS ? operand->offset : value_of(request, operand->offset)));
    }
    pool->operands[step->operands] = (char *)request->values;
    pool->function = step->function;
    atomic_store_explicit(&pool->done, 0, memory_order_relaxed);
    atomic_store_explicit(&pool->lanes_in_use, request->lanes > pool->count ? request->lanes : pool->count,
                          memory_order_relaxed);
    uint32_t dealt = 0, ran = 0, left = 0, spins = 0;
    for (int64_t i = 0; i < request->lanes; i++) {
        dealt += length(request->left[i]);
        atomic_store_explicit(&pool->lanes[i].tasks, request->left[i], memory_order_release);
    }
    /* Only now, or a thread would find its own lane still empty and take from another. */
    if (dealt > 1) atomic_fetch_add(&pool->steps_dealt, 1);
    while (run_task(pool, walk->caller, 1)) {
        ran++;
        if (request->shares_core && !is_set(call->stop)) offer_core(pool);
        double yield_at = call->yield_at ? *call->yield_at : 0;
        walk->yields = yield_at && now() > yield_at;
        if (walk->yields || is_set(call->stop)) {
            for (int64_t i = 0; i < request->lanes; i++)
                left += length(request->left[i] = atomic_exchange(&pool->lanes[i].tasks, 0));
            break;
        }
    }
    while (atomic_load(&pool->done) != dealt - left - ran) pause_briefly(&spins);
    return left;
}

static void deal(Request *request, uint64_t tasks, int32_t lanes, int32_t caller) {
    request->lanes = lanes;
    request->round = 0;
    for (int32_t i = 0; i < lanes; i++)
        request->left[i] = tasks == 1 ? (uint64_t)(i == caller) << 32
                                     : tasks * (i + 1) / lanes << 32 | tasks * i / lanes;
}

/* Goes on with the round that has been dealt. Returns whether it was stopped. */
static int run_rounds(Walk *walk, const Step *step) {
    Pool *pool = walk->call->pool;
    Request *request = walk->call->request;
    int64_t tasks = value_of(request, step->tasks), rounds = value_of(request, step->rounds);
    for (int64_t round = request->round;;) {
        pool->first_task = round * tasks;
        if (run_step(walk, step)) return 1;
        if (++round >= rounds || atomic_load(&pool->failed)) return 0;
        deal(request, tasks, pool->count, walk->caller);
        request->round = round;
        if (walk->yields || is_set(walk->call->stop)) return 1;
    }
}

/* Returns 1 if the unit has finished, 0 if it was stopped, and -1 after a bad index. */
static int run_unit(Walk *walk, int64_t unit) {
    Pool *pool = walk->call->pool;
    Request *request = walk->call->request;
    const Step *steps = walk->tables->steps;
    int64_t first = walk->tables->unit_starts[unit], end = walk->tables->unit_starts[unit + 1];
    int resumes = first < request->stopped && request->stopped <= end;
    int64_t step = resumes ? request->stopped - 1 : first;
    for (request->stopped = 0; step < end; step++, resumes = 0) {
        if (!resumes) deal(request, value_of(request, steps[step].tasks), pool->count, walk->caller);
        if (!resumes && !value_of(request, steps[step].tasks)) continue;
        int stopped = walk->yields || is_set(walk->call->stop);
        if (stopped && step == first && !resumes) return 0;
        stopped = stopped || run_rounds(walk, &steps[step]);
        if (atomic_load(&pool->failed)) return -1;
        if (stopped) {
            request->stopped = step + 1;
            return 0;
        }
    }
    return 1;
}

static int has_tasks_to_share(const Request *request, const Tables *tables, int64_t start, int64_t end) {
    for (uint32_t step = tables->unit_starts[start]; step < tables->unit_starts[end]; step++)
        if (value_of(request, tables->steps[step].tasks) > 1) return 1;
    return 0;
}

int64_t sw_run_tables(const Call *call, const Tables *tables, int64_t start, int64_t end) {
    Pool *pool = call->pool;
    double *seconds = call->seconds;
    cpu_set_t before, within;
    int moved = !pool->has_every_core && !sched_getaffinity(0, sizeof before, &before);
    if (moved) CPU_AND(&within, &before, &pool->cores);
    moved = moved && !CPU_EQUAL(&within, &before) && !sched_setaffinity(0, sizeof pool->cores, &pool->cores);
    Walk walk = {call, tables, pool->count - 1, 0};
    for (int32_t core = sched_getcpu(), i = 0; i < pool->count; i++)
        if (core >= 0 && pool->workers[i].core == core) walk.caller = i;
    pool->scratch = call->scratch, pool->scratch_bytes = call->scratch_bytes;
    atomic_store_explicit(&pool->failed, 0, memory_order_relaxed);
    int shared = pool->threads && has_tasks_to_share(call->request, tables, start, end);
    if (shared) atomic_store(&pool->caller, walk.caller);
    for (int32_t i = 0; shared && i < pool->threads; i++)
        if (i != walk.caller) wake(&pool->workers[i]);
    FloatMode mode = swap_float_mode(KERNEL_FLOAT_MODE);
    int64_t unit = start;
    int outcome = 1;
    for (double time = seconds ? now() : 0; unit < end && outcome == 1; unit += outcome == 1) {
        outcome = run_unit(&walk, unit);
        if (seconds) {
            double began = time;
            time = now();
            seconds[unit] += time - began;
        }
    }
    if (shared) atomic_store(&pool->caller, -1);
    swap_float_mode(mode);
    if (moved) sched_setaffinity(0, sizeof before, &before);
    return outcome < 0 ? -1 - unit : unit;
}
