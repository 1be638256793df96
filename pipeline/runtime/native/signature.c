/* Checks a caller's inputs against what a model was compiled for. */
#include "bundle.h"

#define WRONG SLICEWRIGHT_BAD_ARGUMENT

static const Tensor *wanted_by(const Variant *variant, int32_t input) {
    return &variant->tensors[variant->inputs.items[input]].info;
}

static bool fail_for_name(const Bundle *bundle, const char *fault, const char *name) {
    Message names = {""};
    for (int32_t i = 0; i < bundle->input_count; i++)
        sw_append(&names, "%s'%s'", i ? ", " : "", bundle->inputs[i].name);
    return sw_fail(WRONG, "%s input '%s'. The model takes %s.", fault, name, *names.text ? names.text : "no inputs");
}

static bool put_in_order(const Bundle *bundle, const Tensor *inputs, size_t count, Tensor *ordered) {
    for (int32_t i = 0; i < bundle->input_count; i++) ordered[i].name = NULL;
    for (size_t given = 0; given < count; given++) {
        if (!inputs || !inputs[given].name) return sw_fail(WRONG, "Input %zu has no name.", given);
        const char *name = inputs[given].name;
        int32_t i = given < (size_t)bundle->input_count && !strcmp(name, bundle->inputs[given].name) ? given : 0;
        while (i < bundle->input_count && strcmp(name, bundle->inputs[i].name)) i++;
        if (i == bundle->input_count || ordered[i].name)
            return fail_for_name(bundle, i < bundle->input_count ? "Repeated" : "Unknown", name);
        ordered[i] = inputs[given];
    }
    for (int32_t i = 0; i < bundle->input_count; i++)
        if (!ordered[i].name) return fail_for_name(bundle, "Missing", bundle->inputs[i].name);
    return true;
}

static bool check_type(const Tensor *given, const Tensor *wanted) {
    if (wanted->type && given->type != wanted->type)
        return sw_fail(WRONG, "Input '%s' has type %s (%d), but the model takes %s (%d).", given->name,
                       sw_type_name(given->type), given->type, sw_type_name(wanted->type), wanted->type);
    return !given->type || slicewright_bytes(given) >= 0 ||
           sw_fail(WRONG, "The type or the shape of input '%s' is not valid.", given->name);
}

/* As far as the ranks and the fixed axes go. */
static bool takes(const Variant *variant, const Tensor *ordered) {
    for (int32_t i = 0; i < variant->inputs.count; i++) {
        const Tensor *wanted = wanted_by(variant, i);
        if (wanted->rank >= 0 && wanted->rank != ordered[i].rank) return false;
        for (int32_t axis = 0; axis < wanted->rank; axis++)
            if (wanted->shape[axis] >= 0 && wanted->shape[axis] != ordered[i].shape[axis]) return false;
    }
    return true;
}

static void append_open_shape(Message *message, const Variant *variant, const NamedTensor *tensor) {
    for (int32_t axis = 0; axis < tensor->info.rank; axis++) {
        sw_append(message, "%s", axis ? ", " : "(");
        if (tensor->info.shape[axis] < 0) sw_append_size(message, variant, tensor->shape_slots[axis]);
        else sw_append(message, "%jd", (intmax_t)tensor->info.shape[axis]);
    }
    sw_append(message, tensor->info.rank == 1 ? ",)" : ")");
}

/* The variant's own shapes, or the `given` ones for the inputs that it has shapes for. */
static void append_shapes(Message *message, const Variant *variant, const Tensor *given) {
    for (int32_t i = 0, written = 0; i < variant->inputs.count; i++)
        if (wanted_by(variant, i)->rank >= 0) {
            sw_append(message, "%s'%s' ", written++ ? ", " : "", wanted_by(variant, i)->name);
            const NamedTensor *tensor = &variant->tensors[variant->inputs.items[i]];
            if (!given && tensor->shape_slots) append_open_shape(message, variant, tensor);
            else sw_append_shape(message, given ? &given[i] : wanted_by(variant, i));
        }
}

static void fail_for_shapes(const Bundle *bundle, const Tensor *ordered) {
    Message given = {""}, wanted = {""};
    append_shapes(&given, bundle->variants[0], ordered);
    for (int32_t i = 0; i < bundle->variant_count; i++) {
        sw_append(&wanted, i ? " or " : "%s", "");
        append_shapes(&wanted, bundle->variants[i], NULL);
    }
    sw_fail(WRONG,
            "Wrong input shape: got %s, but the bundle was compiled for %.3000s. "
            "Pass one of those, or compile again with --input-shape.",
            given.text, wanted.text);
}

bool sw_check_shapes(const Variant *variant, const Tensor *ordered, int64_t *values) {
    if (takes(variant, ordered) ? sw_size_request(variant, ordered, values) : sw_fail(WRONG, "a fixed size differs"))
        return true;
    Message given = {""};
    append_shapes(&given, variant, ordered);
    return sw_fail(WRONG, "Wrong input shape: %s. The inputs are %.3000s.", slicewright_error(), given.text);
}

static bool suits_open_sizes(const Variant *variant, const Tensor *ordered) {
    if (!variant->sizes.formulas.symbols) return true;
    int64_t *values = sw_allocate(variant->sizes.formulas.slots, sizeof *values);
    bool suits = values && sw_check_shapes(variant, ordered, values);
    free(values);
    return suits;
}

int32_t sw_match(const Bundle *bundle, const Tensor *inputs, size_t count, Tensor *ordered) {
    if (!put_in_order(bundle, inputs, count, ordered)) return -1;
    for (int32_t i = 0; i < bundle->input_count; i++)
        if (!check_type(&ordered[i], &bundle->inputs[i])) return -1;
    int32_t near_misses = 0;
    for (int32_t i = 0; i < bundle->variant_count; i++)
        if (takes(bundle->variants[i], ordered) && (near_misses++, suits_open_sizes(bundle->variants[i], ordered)))
            return i;
    if (near_misses != 1) fail_for_shapes(bundle, ordered);
    return -1;
}
