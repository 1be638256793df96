#include "bundle.h"

static bool fail_to_read(const Variant *variant) {
    return sw_damaged(variant->source, "manifest.json", "its units and tensors are not valid");
}

static int by_name(const void *a, const void *b) {
    return strcmp(((const NamedTensor *)a)->info.name, ((const NamedTensor *)b)->info.name);
}

int32_t sw_find_tensor(const Variant *variant, const char *name) {
    NamedTensor wanted = {.info.name = name};
    const NamedTensor *found =
        name ? bsearch(&wanted, variant->tensors, variant->tensor_count, sizeof wanted, by_name) : NULL;
    return found ? found - variant->tensors : -1;
}

static bool add_names(Variant *variant, const Json *names) {
    JSON_EACH(name, names)
        if (!(variant->tensors[variant->tensor_count++].info.name = sw_json_text(name))) return false;
    return names->type == JSON_ARRAY;
}

/* Every tensor is an input or an output of the model, an open constant, or is made by a unit. */
static bool list_tensors(Variant *variant, const Json *units) {
    const Json *inputs = sw_json_get(variant->json, "inputs"), *outputs = sw_json_get(variant->json, "outputs");
    const Json *open = sw_json_get(sw_json_get(variant->json, "sizes"), "types");
    size_t most = inputs->count + outputs->count + open->count;
    JSON_EACH(unit, units) most += sw_json_get(unit, "outputs")->count;
    bool named =
        TAKE(&variant->region, variant->tensors, most) && add_names(variant, inputs) && add_names(variant, outputs);
    JSON_EACH(unit, units) named = named && add_names(variant, sw_json_get(unit, "outputs"));
    if (!named) return false;
    JSON_EACH(type, open)
        if (sw_json_get(type, "values")->type == JSON_ARRAY)
            variant->tensors[variant->tensor_count++].info.name = type->key;
    most = variant->tensor_count;
    qsort(variant->tensors, most, sizeof *variant->tensors, by_name);
    variant->tensor_count = 0;
    for (size_t i = 0; i < most; i++) {
        const char *name = variant->tensors[i].info.name;
        if (i && !strcmp(name, variant->tensors[variant->tensor_count - 1].info.name)) continue;
        NamedTensor *tensor = &variant->tensors[variant->tensor_count++];
        *tensor = (NamedTensor){.info = {.name = name, .rank = -1}, .maker = FROM_CALLER};
        const Json *type = sw_json_get(sw_json_get(variant->json, "types"), name);
        if (type->key && !sw_read_type(&variant->region, type, &tensor->info)) return false;
    }
    return true;
}

static bool read_numbers(Variant *variant, const Json *names, Numbers *numbers) {
    if (!TAKE(&variant->region, numbers->items, names->count)) return false;
    JSON_EACH(name, names)
        if ((numbers->items[numbers->count++] = sw_find_tensor(variant, sw_json_text(name))) < 0) return false;
    return true;
}

static bool read_units(Variant *variant) {
    const Json *units = sw_json_get(variant->json, "units");
    if (!list_tensors(variant, units) || !TAKE(&variant->region, variant->units, units->count)) return false;
    JSON_EACH(json, units) {
        Unit *unit = &variant->units[variant->unit_count];
        if (!read_numbers(variant, sw_json_get(json, "inputs"), &unit->inputs) ||
            !read_numbers(variant, sw_json_get(json, "outputs"), &unit->outputs))
            return false;
        for (int32_t i = 0; i < unit->outputs.count; i++)
            variant->tensors[unit->outputs.items[i]].maker = variant->unit_count;
        variant->unit_count++;
    }
    return read_numbers(variant, sw_json_get(variant->json, "inputs"), &variant->inputs) &&
           read_numbers(variant, sw_json_get(variant->json, "outputs"), &variant->outputs);
}

static bool read_constants(Variant *variant) {
    JSON_EACH(file, sw_json_get(variant->json, "constants")) {
        int32_t number = sw_find_tensor(variant, file->key);
        if (number < 0 || variant->tensors[number].is_constant) return fail_to_read(variant);
        NamedTensor *tensor = &variant->tensors[number];
        const Mapping *content = sw_map(variant->source, sw_json_text(file));
        if (!content) return false;
        tensor->is_constant = sw_read_npy(&tensor->info, content->data, content->size);
        sw_unmap(content);
        if (!tensor->is_constant) return sw_damaged(variant->source, file->text, "it is not an array");
    }
    return true;
}

Variant *sw_open_variant(const Source *source, const Json *json) {
    Variant *variant = sw_allocate(1, sizeof *variant);
    if (!variant) return NULL;
    variant->source = source, variant->json = json;
    if (((read_units(variant) && sw_read_open_sizes(variant)) || fail_to_read(variant)) && read_constants(variant))
        return variant;
    sw_close_variant(variant);
    return NULL;
}

void sw_close_variant(Variant *variant) {
    if (!variant) return;
    for (int kind = 0; kind < KINDS; kind++)
        if (!variant->borrowed[kind]) sw_close_program(variant->programs[kind]);
    for (int32_t i = 0; i < variant->tensor_count; i++)
        if (variant->tensors[i].is_constant) sw_free_tensor(&variant->tensors[i].info);
    sw_free_region(&variant->region);
    free(variant);
}

const Json *sw_record(const Variant *variant, int kind) {
    return sw_json_get(sw_json_get(sw_json_get(variant->json, "programs"), sw_kinds[kind]->name), "record");
}

Program *sw_program(Variant *variant, int kind) {
    pthread_mutex_lock(&sw_loading);
    Program *program = variant->programs[kind];
    if (!program && (program = sw_open_program(sw_kinds[kind], variant->source, sw_record(variant, kind))) &&
        program->units != variant->unit_count) {
        sw_bad_record(program);
        sw_close_program(program);
        program = NULL;
    }
    variant->programs[kind] = program;
    pthread_mutex_unlock(&sw_loading);
    return program;
}
