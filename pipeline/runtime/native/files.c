/* Notices files that were cut short or altered, before any of their code runs. The checksums guard against accidents
   only: whoever can change a library can change the manifest too. */
#include "files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

typedef struct Mapped {
    Mapping mapping;
    struct Mapped *next;
    int users;
    struct stat status;
    int64_t crc; /* that it was found to have, or -1 */
} Mapped;

static Mapped *mapped;

Message sw_path(const Source *source, const char *name) {
    Message path = {""};
    sw_append(&path, name ? "%s/%s" : "%s", source->folder, name);
    return path;
}

bool sw_damaged(const Source *source, const char *name, const char *cause) {
    return sw_fail(SLICEWRIGHT_BAD_BUNDLE, "%s is damaged: %s. Copy the bundle again, or compile the model again.",
                   sw_path(source, name).text, cause);
}

/* The descriptor of a file of the listed size, or -1. */
static int open_whole(const Source *source, const char *name, struct stat *status) {
    int file = open(sw_path(source, name).text, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    int64_t size = sw_size_of(sw_json_get(source->files, name), "size");
    Message cause = {""};
    if (file < 0 && errno != ENOENT && errno != ENOTDIR) {
        sw_fail(SLICEWRIGHT_BAD_BUNDLE, "Cannot read %s: %m.", sw_path(source, name).text);
    } else if (file < 0 || syscall(SYS_fstat, file, status) || !S_ISREG(status->st_mode)) { /* fstat needs glibc 2.33 */
        sw_append(&cause, "%s is missing", name ? name : "a file's name");
        sw_damaged(source, NULL, cause.text);
    } else if (size >= 0 && status->st_size != size) {
        sw_append(&cause, "it has %jd bytes, and should have %jd", (intmax_t)status->st_size, (intmax_t)size);
        sw_damaged(source, name, cause.text);
    } else {
        return file;
    }
    if (file >= 0) close(file);
    return -1;
}

bool sw_check_size(const Source *source, const char *name) {
    struct stat status;
    int file = open_whole(source, name, &status);
    if (file >= 0) close(file);
    return file >= 0;
}

static bool is_unchanged(const struct stat *a, const struct stat *b) {
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino && a->st_size == b->st_size &&
           a->st_ctim.tv_sec == b->st_ctim.tv_sec && a->st_ctim.tv_nsec == b->st_ctim.tv_nsec;
}

static Mapped *map_anew(int file, const struct stat *status, int64_t crc) {
    Mapped *entry = sw_allocate(1, sizeof *entry);
    const char *data = entry ? status->st_size ? sw_map_pages(status->st_size, file) : "" : NULL;
    if (!data) return free(entry), NULL;
    *entry = (Mapped){{data, status->st_size}, .users = 1, .status = *status};
    entry->crc = crc < 0 ? -1 : (int64_t)sw_crc32(0, data, status->st_size);
    pthread_mutex_lock(&sw_lists);
    entry->next = mapped, mapped = entry;
    pthread_mutex_unlock(&sw_lists);
    return entry;
}

const Mapping *sw_map(const Source *source, const char *name) {
    struct stat status;
    int64_t crc = sw_size_of(sw_json_get(source->files, name), "crc32");
    int file = open_whole(source, name, &status);
    if (file < 0) return NULL;
    pthread_mutex_lock(&sw_lists);
    Mapped *entry = mapped;
    while (entry && !(is_unchanged(&entry->status, &status) && (crc < 0 || entry->crc == crc))) entry = entry->next;
    if (entry) entry->users++;
    pthread_mutex_unlock(&sw_lists);
    if (!entry) entry = map_anew(file, &status, crc);
    close(file);
    if (!entry) return NULL;
    if (crc < 0 || entry->crc == crc) return &entry->mapping;
    sw_unmap(&entry->mapping);
    return sw_damaged(source, name, "its checksum differs from the manifest's"), NULL;
}

void sw_unmap(const Mapping *mapping) {
    if (!mapping) return;
    Mapped *entry = (Mapped *)mapping, **link = &mapped;
    pthread_mutex_lock(&sw_lists);
    bool last = !--entry->users;
    while (last && *link != entry) link = &(*link)->next;
    if (last) *link = entry->next;
    pthread_mutex_unlock(&sw_lists);
    if (last && mapping->size) munmap((void *)mapping->data, mapping->size);
    if (last) free(entry);
}

static size_t read_up_to(int file, char *text, size_t size) {
    size_t done = 0;
    for (ssize_t count = 1; done < size && (count > 0 || (count && errno == EINTR)); done += MAX(count, 0))
        count = read(file, text + done, size - done);
    return done;
}

/* Read and not mapped, since a plan may be written again meanwhile. */
const Json *sw_read_json(Region *region, const Source *source, const char *name) {
    struct stat status;
    int file = open_whole(source, name, &status);
    if (file < 0) return NULL;
    size_t size = MIN(status.st_size, 256 << 20);
    char *text = sw_allocate(size, 1);
    const Json *json = text ? sw_json_parse(region, text, read_up_to(file, text, size)) : NULL;
    if (text && !json) sw_damaged(source, name, "it is not valid JSON");
    free(text);
    close(file);
    return json;
}

Message sw_read_text(const char *format, ...) {
    Message path, content = {""};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(path.text, sizeof path.text, format, arguments);
    va_end(arguments);
    int file = open(path.text, O_RDONLY | O_CLOEXEC);
    if (file >= 0) read_up_to(file, content.text, sizeof content.text - 1), close(file);
    return content;
}
