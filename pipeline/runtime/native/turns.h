/* Shares the cores, and the threads on them, among all the calls of all the process's models.

   Calls whose threads together would outnumber their cores take turns, in the order of arrival. A call is asked to
   yield once its turn has lasted a little longer than a waiting call has run in all. So a short call waits about a
   millisecond for a long one, and two long ones change places only a few times. */
#pragma once
#include "cores.h"
#include "driver.h"

/* The threads for some cores, which all executors with the same cores and number of threads share. */
typedef struct Crew Crew;
Crew *sw_join_crew(const Processor *processor);
void sw_leave_crew(Crew *crew);

/* Start from zeros and the first two fields. */
typedef struct Turn {
    Crew *crew;
    bool has_own_threads; /* as a library of version 1 has. It gets no pool, and shares its cores with nobody */
    Pool *pool;
    Pages scratch;
    _Atomic double yield_at; /* on the clock of `sw_now`; 0 while nobody waits */
    struct Turn *next;
    _Atomic uint32_t granted;
    double since, served;
} Turn;

/* Waits for the cores. Then `pool` is the caller's, with `scratch_bytes` for each thread and for the caller. */
bool sw_take_turn(Turn *turn, size_t scratch_bytes);
void sw_end_turn(Turn *turn);

/* In a forked child, whose next run starts threads anew. */
void sw_forget_turns(void);
