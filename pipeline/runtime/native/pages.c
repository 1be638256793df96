/* Memory in huge pages. Kernels stream weights and stride through images, which is slow in 4 KiB pages. */
#include <sys/mman.h>
#include <unistd.h>

#include "files.h"

#define HUGE_PAGE ((size_t)2 << 20)

static Pages idle[256]; /* the most recently used last */
static size_t idle_count;

static size_t rounded(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

char *sw_map_pages(size_t size, int file) {
    size_t used = rounded(size, sysconf(_SC_PAGESIZE));
    char *room = mmap(NULL, used + HUGE_PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (room != MAP_FAILED) {
        size_t before = -(uintptr_t)room % HUGE_PAGE;
        int flags = MAP_FIXED | MAP_PRIVATE | (file < 0 ? MAP_ANONYMOUS : 0);
        if (mmap(room + before, used, PROT_READ | (file < 0 ? PROT_WRITE : 0), flags, file, 0) != MAP_FAILED) {
            if (before) munmap(room, before);
            munmap(room + before + used, HUGE_PAGE - before);
            madvise(room + before, used, MADV_HUGEPAGE);
            return room + before;
        }
        munmap(room, used + HUGE_PAGE);
    }
    return FAIL_NULL(SLICEWRIGHT_OUT_OF_MEMORY, "There is no room for %zu bytes.", size);
}

bool sw_reserve(Pages *pages, size_t size) {
    if (pages->data && pages->size >= size) return true;
    sw_free_pages(pages);
    size = size >= HUGE_PAGE / 4 ? rounded(size, HUGE_PAGE) : size + 1;
    if ((pages->data = sw_map_pages(size, -1))) pages->size = size;
    return pages->data;
}

void sw_free_pages(Pages *pages) {
    if (pages->data) munmap(pages->data, pages->size);
    *pages = (Pages){0};
}

bool sw_lease_arena(Pages *arena, size_t size) {
    pthread_mutex_lock(&sw_lists);
    if (idle_count) {
        size_t chosen = idle_count - 1;
        while (chosen && idle[chosen].size < size) chosen--;
        *arena = idle[chosen]; /* if none is large enough, the oldest makes way for a larger one */
        memmove(&idle[chosen], &idle[chosen + 1], (--idle_count - chosen) * sizeof *idle);
    }
    pthread_mutex_unlock(&sw_lists);
    /* Requests that have outgrown an arena tend to go on growing. Pages that are never touched cost nothing. */
    return sw_reserve(arena, arena->data && arena->size < size ? size + size / 4 : size);
}

void sw_return_arena(Pages *arena) {
    pthread_mutex_lock(&sw_lists);
    if (arena->data && idle_count < COUNT(idle)) idle[idle_count++] = *arena, *arena = (Pages){0};
    pthread_mutex_unlock(&sw_lists);
    sw_free_pages(arena);
}

void sw_free_idle_arenas(void) {
    pthread_mutex_lock(&sw_lists);
    while (idle_count) sw_free_pages(&idle[--idle_count]);
    pthread_mutex_unlock(&sw_lists);
}
