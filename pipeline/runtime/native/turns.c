#include "turns.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#define SHORTEST_TURN 1e-3

struct Crew {
    Crew *next;
    int users;
    int32_t count, threads, cores[MOST_LANES];
    int32_t capacity;   /* how many threads of all calls may run on its cores at once */
    cpu_set_t occupied; /* by physical core */
    int32_t idle_count;
    struct {
        Pool *pool;
        Pages scratch;
    } idle[MOST_LANES]; /* more than one only if calls with few threads have run side by side */
};

static Crew *crews;
static Turn *turns; /* running or waiting, in the order of arrival */

Crew *sw_join_crew(const Processor *processor) {
    Crew *wanted = sw_allocate(1, sizeof *wanted);
    if (!wanted) return NULL;
    wanted->count = MIN(processor->core_count, MOST_LANES);
    wanted->threads = MIN(processor->threads, wanted->count);
    wanted->capacity = sw_thread_count(wanted->count);
    for (int32_t i = 0; i < wanted->count; i++) {
        int32_t physical = sw_physical_core(wanted->cores[i] = processor->cores[i]);
        CPU_SET(physical, &wanted->occupied);
    }
    pthread_mutex_lock(&sw_lists);
    Crew *crew = crews;
    while (crew && (crew->count != wanted->count || crew->threads != wanted->threads ||
                    memcmp(crew->cores, wanted->cores, sizeof crew->cores)))
        crew = crew->next;
    if (crew) free(wanted);
    else wanted->next = crews, crews = crew = wanted;
    crew->users++;
    pthread_mutex_unlock(&sw_lists);
    return crew;
}

void sw_leave_crew(Crew *crew) {
    if (!crew) return;
    pthread_mutex_lock(&sw_lists);
    bool last = !--crew->users;
    Crew **link = &crews;
    while (last && *link != crew) link = &(*link)->next;
    if (last) *link = crew->next;
    pthread_mutex_unlock(&sw_lists);
    if (!last) return;
    for (int32_t i = 0; i < crew->idle_count; i++) {
        sw_close_pool(crew->idle[i].pool);
        sw_free_pages(&crew->idle[i].scratch);
    }
    free(crew);
}

static bool overlap(const Turn *a, const Turn *b) {
    cpu_set_t common;
    CPU_AND(&common, &a->crew->occupied, &b->crew->occupied);
    return CPU_COUNT(&common);
}

static bool may_start(const Turn *turn) {
    int32_t threads = turn->crew->threads;
    bool earlier = true;
    for (const Turn *other = turns; other; other = other->next) {
        if (other == turn) earlier = false;
        else if ((earlier || other->granted) && overlap(turn, other)) {
            threads += other->crew->threads;
            if (!other->granted || other->has_own_threads || turn->has_own_threads || threads > turn->crew->capacity)
                return false;
        }
    }
    return true;
}

/* Starts the calls that can start, and tells the running ones how long they have. */
static void arrange(const Turn *own) {
    for (Turn *turn = turns; turn; turn = turn->next)
        if (!turn->granted && may_start(turn)) {
            turn->granted = 1;
            if (turn != own) syscall(SYS_futex, &turn->granted, FUTEX_WAKE_PRIVATE, 1);
        }
    for (Turn *turn = turns; turn; turn = turn->next) {
        double first = 0;
        for (const Turn *other = turns; other && turn->since; other = other->next) {
            double due = turn->since + SHORTEST_TURN + other->served;
            if (!other->granted && overlap(turn, other) && (!first || due < first)) first = due;
        }
        if (turn->yield_at != first) turn->yield_at = first;
    }
}

bool sw_take_turn(Turn *turn, size_t scratch_bytes) {
    Crew *crew = turn->crew;
    Turn **link = &turns;
    pthread_mutex_lock(&sw_lists);
    while (*link) link = &(*link)->next;
    *link = turn;
    arrange(turn);
    while (!turn->granted) {
        pthread_mutex_unlock(&sw_lists);
        syscall(SYS_futex, &turn->granted, FUTEX_WAIT_PRIVATE, 0, NULL);
        pthread_mutex_lock(&sw_lists);
    }
    turn->since = sw_now();
    arrange(turn);
    if (!turn->has_own_threads && crew->idle_count) {
        turn->pool = crew->idle[--crew->idle_count].pool;
        turn->scratch = crew->idle[crew->idle_count].scratch;
    }
    pthread_mutex_unlock(&sw_lists);
    if (turn->has_own_threads) return true;
    if (!turn->pool && !(turn->pool = sw_open_pool(crew->cores, crew->count, crew->threads)))
        sw_fail(SLICEWRIGHT_SYSTEM_FAILED, "The system refused to start %d threads. Use fewer.", crew->threads);
    if (turn->pool && sw_reserve(&turn->scratch, scratch_bytes * (crew->threads + 1))) return true;
    sw_end_turn(turn);
    return false;
}

void sw_end_turn(Turn *turn) {
    Crew *crew = turn->crew;
    Turn **link = &turns;
    double served = turn->served + sw_now() - turn->since;
    pthread_mutex_lock(&sw_lists);
    while (*link != turn) link = &(*link)->next;
    *link = turn->next;
    if (turn->pool) {
        crew->idle[crew->idle_count].pool = turn->pool;
        crew->idle[crew->idle_count++].scratch = turn->scratch;
    }
    arrange(NULL);
    pthread_mutex_unlock(&sw_lists);
    *turn = (Turn){crew, turn->has_own_threads, .served = served};
}

void sw_forget_turns(void) {
    turns = NULL;
    for (Crew *crew = crews; crew; crew = crew->next)
        while (crew->idle_count) {
            free(crew->idle[--crew->idle_count].pool);
            sw_free_pages(&crew->idle[crew->idle_count].scratch);
        }
}
