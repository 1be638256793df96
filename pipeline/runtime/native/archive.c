#include "archive.h"

enum { HEADER_BYTES = 30, METHOD = 8, SIZE = 18, NAME_LENGTH = 26, EXTRA_LENGTH = 28 }; /* of a member's header */

static size_t number_at(const char *data, size_t bytes) {
    size_t number = 0;
    return memcpy(&number, data, bytes), number;
}

/* Members lie one after another, uncompressed, so the directory at the end is not needed. */
static bool read_members(Region *region, Archive *archive) {
    archive->member_count = 0;
    for (size_t at = 0; archive->size - at >= HEADER_BYTES && !memcmp(archive->data + at, "PK\3\4", 4);) {
        const char *header = archive->data + at;
        size_t name = number_at(header + NAME_LENGTH, 2), size = number_at(header + SIZE, 4);
        size_t content = HEADER_BYTES + name + number_at(header + EXTRA_LENGTH, 2);
        if (number_at(header + METHOD, 2) || content + size > archive->size - at) return false;
        if (archive->members) {
            Member member = {sw_take_text(region, header + HEADER_BYTES, name), header + content, size};
            if (!(archive->members[archive->member_count] = member).name) return false;
        }
        archive->member_count++, at += content + size;
    }
    return true;
}

static const Member *find_member(const Archive *archive, const char *folder, const char *name) {
    for (const Member *member = archive->members; member < archive->members + archive->member_count; member++)
        if (!strncmp(member->name, folder, strlen(folder)) && !strcmp(member->name + strlen(folder), name)) return member;
    return NULL;
}

static bool find_kernel(Archive *archive, const char *symbol, size_t *kernel) {
    for (*kernel = 0; *kernel < archive->kernel_count; ++*kernel)
        if (!strcmp(archive->kernels[*kernel].name, symbol)) return true;
    const Member *source = find_member(archive, "source/", symbol);
    if (source) archive->kernels[archive->kernel_count++] = (Member){symbol, source->data, source->size};
    return source;
}

static bool read_launch(Region *region, const Json *json, int64_t weight_bytes, Archive *archive, int64_t number) {
    Launch *launch = &archive->typical.launches[number];
    const Json *arguments = sw_json_get(json, "arguments");
    const char *symbol = sw_text_of(json, "symbol");
    launch->blocks = sw_size_of(json, "blocks"), launch->threads = sw_size_of(json, "threads");
    launch->shared = MAX(sw_size_of(json, "shared"), 0);
    if (!symbol || !find_kernel(archive, symbol, &launch->kernel) || MIN(launch->blocks, launch->threads) < 0 ||
        !TAKE(region, launch->arguments, arguments->count))
        return false;
    archive->checks_before[number + 1] = archive->checks_before[number];
    JSON_EACH(place, arguments) {
        Argument argument = {sw_json_is(sw_json_at(place, 0), "weights"), sw_json_size(sw_json_at(place, 1)),
                             sw_json_size(sw_json_at(place, 2))};
        int64_t room = argument.in_weights ? weight_bytes : archive->typical.arena_bytes;
        if (MIN(argument.offset, argument.bytes) < 0 || argument.offset + argument.bytes > room) return false;
        archive->checks_before[number + 1] += !argument.in_weights && !argument.offset && argument.bytes == STATUS_BYTES;
        launch->arguments[launch->argument_count++] = argument;
    }
    return true;
}

static bool read_table(Region *region, const Json *table, int64_t weight_bytes, Archive *archive) {
    const Json *launches = sw_json_get(table, "launches"), *starts = sw_json_get(table, "starts");
    archive->launch_count = launches->count, archive->units = starts->count - 1;
    archive->typical.arena_bytes = sw_size_of(table, "arena_bytes"), archive->tensors = sw_json_get(table, "tensors");
    if (!(archive->typical.placements = sw_read_placements(region, archive->tensors, archive->typical.arena_bytes)) ||
        !(archive->starts = sw_read_sizes(region, starts)) || !TAKE(region, archive->typical.launches, launches->count) ||
        !TAKE(region, archive->kernels, launches->count) || !TAKE(region, archive->checks_before, launches->count + 1))
        return false;
    if (!TAKE(region, archive->halved, archive->tensors->count)) return false;
    for (int32_t i = 0; i < archive->tensors->count; i++)
        archive->halved[i] = sw_json_is(sw_json_get(&archive->tensors->items[i], "halved"), "true");
    for (int64_t unit = 0; unit <= archive->units; unit++)
        if (archive->starts[unit] > (unit < archive->units ? archive->starts[unit + 1] : launches->count)) return false;
    for (int32_t i = 0; i < launches->count; i++)
        if (!read_launch(region, &launches->items[i], weight_bytes, archive, i)) return false;
    const Json *open = sw_json_get(table, "open");
    if (open->type == JSON_OBJECT && !sw_read_open_table(region, open, archive)) return false;
    return archive->units >= 0 && archive->typical.arena_bytes >= STATUS_BYTES;
}

bool sw_read_archive(Region *region, const char *data, size_t size, int64_t weight_bytes, Archive *archive) {
    *archive = (Archive){.data = data, .size = size, .weight_bytes = weight_bytes};
    if (!read_members(region, archive) || !TAKE(region, archive->members, archive->member_count) ||
        !read_members(region, archive))
        return false;
    const Member *text = find_member(archive, "", "launches.json");
    const Json *table = text ? sw_json_parse(region, text->data, text->size) : NULL;
    archive->preamble = find_member(archive, "", "preamble.h");
    return table && archive->preamble && read_table(region, table, weight_bytes, archive);
}
