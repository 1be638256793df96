/* run_library LIBRARY WEIGHTS ARENA UNITS SCRATCH_BYTES: runs a CPU library on two threads, in ARENA's file. */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "driver.h"

static char *map(const char *path, int flags, int protection) {
    int file = open(path, flags);
    return mmap(NULL, lseek(file, 0, SEEK_END), protection, MAP_SHARED, file, 0);
}

int main(int count, char **arguments) {
    void *library = dlopen(arguments[1], RTLD_NOW);
    if (!library) return fputs(dlerror(), stderr), 1;
    __typeof__(slicewright_open) *start = dlsym(library, "slicewright_open");
    __typeof__(slicewright_run) *run = dlsym(library, "slicewright_run");
    Memory memory = {map(arguments[3], O_RDWR, PROT_READ | PROT_WRITE), map(arguments[2], O_RDONLY, PROT_READ)};
    int64_t units = atol(arguments[4]), scratch = atol(arguments[5]);
    Pool *pool = start((int32_t[]){0, 1}, 2, aligned_alloc(4096, 3 * scratch), scratch);
    return run(pool, &memory, 0, units, NULL, NULL) != units;
}
