/* This machine's cores, as far as the process may use them. */
#pragma once
#include <sched.h>

#include "program.h"

/* The main thread's affinity mask, since the caller may be a pinned worker. */
cpu_set_t sw_allowed_cores(void);
cpu_set_t sw_cores_of(const Processor *processor);

/* Writes the set's cores in order, and returns how many there are. */
int32_t sw_list_cores(const cpu_set_t *set, int32_t *cores);

/* The lowest number among the hardware threads that share this core's execution units. */
int32_t sw_physical_core(int32_t core);

/* How many threads to keep busy on that many cores. More would use up the cgroup's quota, and then all stall. */
int32_t sw_thread_count(int32_t cores);

/* The quota in whole cores, or INT32_MAX, of the process that `process` describes as /proc/self does. */
FOR_PYTHON int32_t sw_cpu_quota(const char *process);

/* By its name in targets/cpu.py. */
bool sw_has_instructions(const char *instruction_set);
