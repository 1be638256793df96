#include "cores.h"

#include <stdio.h>
#include <unistd.h>

cpu_set_t sw_allowed_cores(void) {
    cpu_set_t cores;
    if (sched_getaffinity(getpid(), sizeof cores, &cores)) {
        CPU_ZERO(&cores);
        for (long core = 0; core < MIN(sysconf(_SC_NPROCESSORS_ONLN), CPU_SETSIZE); core++) CPU_SET(core, &cores);
    }
    return cores;
}

cpu_set_t sw_cores_of(const Processor *processor) {
    cpu_set_t cores;
    CPU_ZERO(&cores);
    for (int32_t i = 0; i < processor->core_count; i++) CPU_SET(processor->cores[i], &cores);
    return cores;
}

static int64_t first_number(const char *text) { return sw_read_number(&text); }

int32_t sw_list_cores(const cpu_set_t *set, int32_t *cores) {
    int32_t count = 0;
    for (int32_t core = 0; core < CPU_SETSIZE; core++)
        if (CPU_ISSET(core, set)) cores[count++] = core;
    return count;
}

int32_t sw_physical_core(int32_t core) {
    int64_t first = first_number(sw_read_text("/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", core).text);
    return first < 0 ? core : first;
}

static int32_t group_quota(const char *folder) {
    Message limit = sw_read_text("%s/cpu.max", folder); /* version 2: "max 100000" or "150000 100000" */
    const char *text = limit.text;
    int64_t allowed = sw_read_number(&text), period = allowed < 0 ? -1 : first_number(text + (*text == ' '));
    if (!*limit.text) {
        allowed = first_number(sw_read_text("%s/cpu.cfs_quota_us", folder).text);
        period = first_number(sw_read_text("%s/cpu.cfs_period_us", folder).text);
    }
    return allowed > 0 && period > 0 ? MIN((allowed + period - 1) / period, INT32_MAX) : INT32_MAX;
}

/* A group's quota holds for all the groups below it, so the tightest counts. A container mounts only its own part of
   the hierarchy, which begins at `top`. */
static int32_t mount_quota(const char *top, const char *mount_point, const char *group) {
    size_t shared = strcmp(top, "/") ? strlen(top) : 0;
    if (strncmp(group, top, shared) || (group[shared] && group[shared] != '/') || strstr(group, "/..")) return INT32_MAX;
    Message folder = {""};
    sw_append(&folder, "%s%s", mount_point, group + shared);
    int32_t quota = INT32_MAX;
    for (char *end = strchr(folder.text, 0); end && end >= folder.text + strlen(mount_point);
         end = strrchr(folder.text, '/')) {
        *end = 0;
        int32_t own = group_quota(folder.text);
        quota = MIN(quota, own);
    }
    return quota;
}

static char *unescaped(char *path) {
    for (char *space; (space = strstr(path, "\\040")); *space = ' ') memmove(space + 1, space + 4, strlen(space + 3));
    return path;
}

int32_t sw_cpu_quota(const char *process) {
    Message groups = sw_read_text("%s/cgroup", process), path = {""};
    const char *own[2] = {NULL, NULL}; /* the process's group in versions 1 and 2 */
    for (char *rest = groups.text, *line; (line = strsep(&rest, "\n"));) {
        strsep(&line, ":");
        char *controllers = strsep(&line, ":");
        if (line && !*controllers) own[1] = line;
        for (char *name; line && (name = strsep(&controllers, ","));)
            if (!strcmp(name, "cpu")) own[0] = line;
    }
    sw_append(&path, "%s/mountinfo", process);
    FILE *mounts = fopen(path.text, "re");
    int32_t quota = INT32_MAX;
    char *line = NULL, *fields[5];
    for (size_t room = 0; mounts && getline(&line, &room, mounts) > 0;) {
        const char *group = strstr(line, " - cgroup ") ? own[0] : strstr(line, " - cgroup2 ") ? own[1] : NULL;
        char *rest = line;
        for (int i = 0; i < 5; i++) fields[i] = strsep(&rest, " ");
        int32_t found = group && rest ? mount_quota(unescaped(fields[3]), unescaped(fields[4]), group) : INT32_MAX;
        quota = MIN(quota, found);
    }
    free(line);
    if (mounts) fclose(mounts);
    return quota;
}

int32_t sw_thread_count(int32_t cores) {
    static _Atomic int32_t quota;
    if (!quota) quota = sw_cpu_quota("/proc/self");
    return MIN(cores, quota);
}

#if defined(__x86_64__)
#include <cpuid.h>
#define HAS(flags, wanted) (((flags) & (wanted)) == (wanted))

static bool sse4, avx2, avx512, avxvnni, avx512vnni;

/* Once, since a virtual machine takes long to answer. Not every compiler can link `__builtin_cpu_supports`. */
__attribute__((constructor)) static void ask_cpu(void) {
    unsigned unused, basic = 0, extended = 0, saved = 0; /* the last says which registers the system saves */
    __get_cpuid(1, &unused, &unused, &basic, &unused);
    unsigned further = 0, newest = 0;
    __get_cpuid_count(7, 0, &unused, &extended, &further, &unused);
    __get_cpuid_count(7, 1, &newest, &unused, &unused, &unused);
    if (basic & bit_OSXSAVE) __asm__ volatile("xgetbv" : "=a"(saved), "=d"(unused) : "c"(0));
    sse4 = HAS(basic, bit_SSE4_2 | bit_SSSE3 | bit_POPCNT);
    avx2 = sse4 && HAS(saved, 0x06) && HAS(basic, bit_FMA | bit_F16C | bit_MOVBE) &&
           HAS(extended, bit_AVX2 | bit_BMI | bit_BMI2);
    avx512 = avx2 && HAS(saved, 0xE0) &&
             HAS(extended, bit_AVX512F | bit_AVX512BW | bit_AVX512CD | bit_AVX512DQ | bit_AVX512VL);
    avx512vnni = avx512 && HAS(further, bit_AVX512VNNI);
    avxvnni = avx2 && HAS(newest, 1u << 4); /* older compilers have no name for this bit */
}

bool sw_has_instructions(const char *name) {
    if (!strcmp(name, "avxvnni")) return avxvnni;
    if (!strcmp(name, "avx512vnni")) return avx512vnni;
    return (sse4 && !strcmp(name, "sse4")) || (avx2 && !strcmp(name, "avx2")) || (avx512 && !strcmp(name, "avx512"));
}
#else
#include <sys/auxv.h>

bool sw_has_instructions(const char *name) {
    return !strcmp(name, "neon") || (!strcmp(name, "neondot") && getauxval(AT_HWCAP) & HWCAP_ASIMDDP);
}
#endif
