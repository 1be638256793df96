/* A bundle's files, checked against the manifest and mapped, and the pages that kernels work in. */
#pragma once
#include "json.h"

typedef struct {
    const char *folder;
    const Json *files; /* the manifest's sizes and checksums. A file that is not among them is not checked */
    SlicewrightOptions options;
} Source;

/* Read-only. All who map one file share the mapping, and other processes share its pages. */
typedef struct {
    const char *data;
    size_t size;
} Mapping;

Message sw_path(const Source *source, const char *name);

/* Fails with the message for a damaged file or, with no `name`, a damaged bundle. */
bool sw_damaged(const Source *source, const char *name, const char *cause);

bool sw_check_size(const Source *source, const char *name);

/* Compares the checksum, unless the file is mapped already. */
const Mapping *sw_map(const Source *source, const char *name);
void sw_unmap(const Mapping *mapping);

const Json *sw_read_json(Region *region, const Source *source, const char *name);

/* The start of a small file, such as one of sysfs. Empty if there is none. */
LIKE_PRINTF(1) Message sw_read_text(const char *format, ...);

uint32_t sw_crc32(uint32_t crc, const void *data, size_t size);

typedef struct {
    char *data;
    size_t size;
} Pages;

/* Makes `pages`, which may be all zeros, at least this large. If they have to grow, their content is lost. */
bool sw_reserve(Pages *pages, size_t size);
void sw_free_pages(Pages *pages);

/* An arena that a finished request of any model gave back, or a new one. So the process's working memory is that of
   the requests that run at once. */
bool sw_lease_arena(Pages *arena, size_t size);
void sw_return_arena(Pages *arena);
void sw_free_idle_arenas(void);

/* Like `mmap`, but aligned for huge pages and asking for them. A `file` of -1 gives zeros that can be written. */
char *sw_map_pages(size_t size, int file);
