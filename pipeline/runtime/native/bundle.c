/* Opens a bundle, with the checks of bundle/manifest.py. */
#include "bundle.h"

#include <errno.h>
#include <unistd.h>

#define MANIFEST "manifest.json"
#define VERSION 2

static bool find_folder(Bundle *bundle, const char *folder) {
    Message path = {""}, working;
    if (*folder != '/' && getcwd(working.text, sizeof working.text)) sw_append(&path, "%s/", working.text);
    sw_append(&path, "%s", folder); /* absolute, so that a later chdir does no harm */
    if (!(bundle->source.folder = sw_take_text(&bundle->region, path.text, strlen(path.text)))) return false;
    if (!access(sw_path(&bundle->source, MANIFEST).text, F_OK) || errno == EACCES) return true;
    const char *cause = errno == ENOTDIR ? "it is a file" : "it has no " MANIFEST;
    return sw_fail(SLICEWRIGHT_BAD_BUNDLE, "%s is not a bundle: %s. Make one with `slicewright compile`.", path.text,
                   access(path.text, F_OK) ? "there is no such folder" : cause);
}

static bool keep_text(Region *region, const char **text) {
    return !*text || (*text = sw_take_text(region, *text, strlen(*text)));
}

static bool keep_options(Bundle *bundle, const SlicewrightOptions *options) {
    SlicewrightOptions *kept = &bundle->source.options;
    if (!options) return true;
    if (options->threads < 0 || memcmp(options->reserved, kept->reserved, sizeof kept->reserved))
        return sw_fail(SLICEWRIGHT_BAD_ARGUMENT,
                       "The options are not valid. Start from zeros, and ask for 0 threads or more.");
    *kept = *options;
    return keep_text(&bundle->region, &kept->onnxruntime) && keep_text(&bundle->region, &kept->opencl);
}

static bool check_manifest(Bundle *bundle) {
    const Json *manifest = bundle->manifest;
    const char *folder = bundle->source.folder;
    if (!sw_json_is(sw_json_get(manifest, "format"), "slicewright-bundle"))
        return sw_fail(SLICEWRIGHT_BAD_BUNDLE, "%s is not a bundle: its " MANIFEST " is another program's.", folder);
    if (sw_size_of(manifest, "version") > VERSION)
        return sw_fail(SLICEWRIGHT_BAD_BUNDLE,
                       "%s is a bundle of format version %jd, newer than version %d, which this Slicewright reads. "
                       "Use the libslicewright.so in that bundle.",
                       folder, (intmax_t)sw_size_of(manifest, "version"), VERSION);
    if (sw_size_of(manifest, "crc32") != sw_json_checksum(manifest, "crc32"))
        return sw_damaged(&bundle->source, MANIFEST, "it has been changed since it was written");
    bundle->source.files = sw_json_get(manifest, "files");
    JSON_EACH(file, bundle->source.files)
        if (!sw_check_size(&bundle->source, file->key)) return false;
    return true;
}

static const Numbers *side_of(const Variant *variant, bool outputs) {
    return outputs ? &variant->outputs : &variant->inputs;
}

/* A size in which the variants differ is -1. */
static bool describe(Bundle *bundle, bool outputs, int32_t index, Tensor *common) {
    int64_t *shape = NULL;
    for (int32_t i = 0; i < bundle->variant_count; i++) {
        const Variant *variant = bundle->variants[i];
        const Tensor *own = &variant->tensors[side_of(variant, outputs)->items[index]].info;
        if (!i && !TAKE(&bundle->region, shape, MAX(own->rank, 0))) return false;
        if (!i) *common = (Tensor){own->name, own->type, own->rank, shape, NULL};
        if (strcmp(own->name, common->name)) return false;
        if (own->rank != common->rank) common->rank = -1;
        for (int32_t axis = 0; axis < common->rank; axis++)
            shape[axis] = !i || shape[axis] == own->shape[axis] ? own->shape[axis] : -1;
    }
    return true;
}

static bool describe_side(Bundle *bundle, bool outputs, Tensor **tensors, int32_t *count) {
    *count = side_of(bundle->variants[0], outputs)->count;
    bool described = TAKE(&bundle->region, *tensors, *count);
    for (int32_t i = 0; i < bundle->variant_count; i++)
        described &= side_of(bundle->variants[i], outputs)->count == *count;
    for (int32_t i = 0; described && i < *count; i++) described = describe(bundle, outputs, i, *tensors + i);
    return described;
}

bool sw_read_manifest(Bundle *bundle) {
    const Json *variants = sw_json_get(bundle->manifest, "variants");
    if (!TAKE(&bundle->region, bundle->variants, variants->count)) return false;
    JSON_EACH(json, variants)
        if (!(bundle->variants[bundle->variant_count++] = sw_open_variant(&bundle->source, json))) return false;
    return (bundle->variant_count && describe_side(bundle, false, &bundle->inputs, &bundle->input_count) &&
            describe_side(bundle, true, &bundle->outputs, &bundle->output_count)) ||
           sw_damaged(&bundle->source, MANIFEST, "its variants are not valid");
}

Bundle *sw_open_bundle(const char *folder, const SlicewrightOptions *options) {
    static const Json no_files;
    if (!folder) return FAIL_NULL(SLICEWRIGHT_BAD_ARGUMENT, "The bundle's path is NULL.");
    Bundle *bundle = sw_allocate(1, sizeof *bundle);
    if (!bundle) return NULL;
    bundle->source.files = &no_files;
    if (keep_options(bundle, options) && find_folder(bundle, folder) &&
        (bundle->manifest = sw_read_json(&bundle->region, &bundle->source, MANIFEST)) && check_manifest(bundle) &&
        sw_read_manifest(bundle))
        return bundle;
    sw_close_bundle(bundle);
    return NULL;
}

void sw_close_bundle(Bundle *bundle) {
    if (!bundle) return;
    for (int32_t i = 0; i < bundle->variant_count; i++) sw_close_variant(bundle->variants[i]);
    sw_free_region(&bundle->region);
    free(bundle);
}
