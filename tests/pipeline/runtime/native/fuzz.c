/* fuzz FORMAT FILE ROUNDS: gives a parser damaged copies of a good file, and prints how many it took and refused.
   The sanitizers do the judging. For a manifest or a plan, the working folder is a bundle that may be changed. */
#include <stdio.h>

#include "archive.h"
#include "model.h"
#include "onnx_graph.h"

static const char *const words[] = {"0", "1", "2", "5", "-1", "64", "4096", "2147483648", "99999999999999999", "null", "true",
                                    "cpu", "ort", "gpu", "opencl", "object", "complex128", "x", "", "\\u0000", "\\ud83d",
                                    "\\", "[[[[", "{\"", "\xff\xff\xff\xff", "\xf0\x9f", "True", "<U3", ", 7"};

static size_t below(size_t limit) { return limit ? (size_t)random() % limit : 0; }

/* In a block of just its size, so that reading past the end is noticed. */
static Span damage_bytes(Span good) {
    char *bytes = memcpy(malloc(good.size), good.data, good.size);
    size_t size = below(8) ? good.size : below(good.size);
    for (int changes = 1 + below(3); changes && size; changes--) {
        size_t at = below(below(3) ? size : MIN(size, 128)), from = below(size), length = below(24);
        const char *word = words[below(COUNT(words))];
        if (!below(3)) memcpy(bytes + at, word, MIN(strlen(word), size - at));
        else if (!below(3)) memmove(bytes + at, bytes + from, MIN(length, size - MAX(at, from)));
        else bytes[at] ^= 1 << below(8);
    }
    return (Span){realloc(bytes, MAX(size, 1)), size};
}

static Json *any_value(Json *json) {
    size_t size = 0;
    Json *chosen = NULL;
    JSON_EACH(item, json) /* larger items are likelier, or little would reach the variants */
        if (size += 1 + item->count, below(size) < 1u + item->count) chosen = (Json *)item;
    return chosen && below(12) ? any_value(chosen) : chosen ? chosen : json;
}

/* Keeps it valid JSON, so that the readers behind the parser are reached. */
static void damage_values(Json *root) {
    for (int changes = 1 + below(2); changes; changes--) {
        Json *value = any_value(root), *other = any_value(root);
        if (value->count && below(2)) value->count--;
        else if (!other->count && below(2)) *value = (Json){other->type, .key = value->key, .text = other->text};
        else *value = (Json){below(2) ? JSON_WORD : JSON_STRING, .key = value->key, .text = words[below(19)]};
    }
}

static bool try_json(Region *region, Span bytes) {
    const Json *json = sw_json_parse(region, bytes.data, bytes.size);
    if (json) sw_json_checksum(json, "crc32");
    return json;
}

static bool try_manifest(Region *region, Span good) {
    Bundle *bundle = sw_allocate(1, sizeof *bundle);
    bundle->manifest = sw_json_parse(region, good.data, good.size);
    damage_values((Json *)bundle->manifest);
    bundle->source = (Source){".", sw_json_get(bundle->manifest, "files"), {.onnxruntime = "absent", .opencl = "absent"}};
    SlicewrightModel *model = sw_read_manifest(bundle) ? sw_open_model(bundle, 1) : NULL;
    slicewright_unload(model);
    sw_close_bundle(bundle);
    return model;
}

static bool try_plan(Region *region, Span bytes) {
    FILE *file = fopen("plan.json", "w");
    fwrite(bytes.data, 1, bytes.size, file), fclose(file);
    SlicewrightModel *model = slicewright_load(".", &(SlicewrightOptions){.onnxruntime = "absent"});
    slicewright_unload(model);
    return model;
}

static Names some_names(Region *region, Pieces pieces) {
    Names names = {sw_take(region, pieces.count, sizeof(char *)), below(pieces.count)};
    for (size_t i = 0; i < names.count; i++) names.items[i] = pieces.items[below(pieces.count)].name;
    return names;
}

static bool try_onnx(Region *region, Span bytes) {
    OnnxGraph graph;
    if (!sw_read_onnx(region, bytes, &graph)) return false;
    Cut cut = {below(3), below(12), some_names(region, graph.types), some_names(region, graph.types),
               some_names(region, graph.constants)};
    for (size_t i = 0; i < graph.types.count; i++) sw_sequence_type(&graph.types.items[i]);
    Span model = sw_cut_onnx(region, &graph, &cut);
    if (model.data && !sw_read_onnx(region, model, &graph)) abort();
    return model.data;
}

static bool try_archive(Region *region, Span bytes) {
    Archive archive;
    return sw_read_archive(region, bytes.data, bytes.size, 1 << 20, &archive);
}

static bool try_npy(Region *region, Span bytes) {
    Tensor tensor = {0};
    bool read = sw_read_npy(&tensor, bytes.data, bytes.size);
    sw_free_tensor(&tensor);
    return read;
}

int main(int count, char **arguments) {
    static char content[1 << 20];
    const struct {
        const char *name;
        bool (*attempt)(Region *, Span);
    } formats[] = {{"json", try_json}, {"manifest", try_manifest}, {"plan", try_plan},
                   {"onnx", try_onnx}, {"archive", try_archive},   {"npy", try_npy}}, *format = formats;
    while (strcmp(format->name, arguments[1])) format++;
    FILE *file = fopen(arguments[2], "rb");
    Span good = {content, fread(content, 1, sizeof content, file)};
    fclose(file);
    int taken = 0, rounds = atoi(arguments[3]);
    for (int round = 0; round < rounds; round++) {
        Region region = {0};
        Span damaged = damage_bytes(good);
        taken += format->attempt(&region, format->attempt == try_manifest ? good : damaged);
        sw_free_region(&region);
        free((void *)damaged.data);
    }
    printf("%d %d\n", taken, rounds - taken);
}
