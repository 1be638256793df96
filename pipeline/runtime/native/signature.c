/* Checks a caller's inputs against what a model was compiled for. */
#include "bundle.h"

#define WRONG SLICEWRIGHT_BAD_ARGUMENT

static const Tensor *wanted_by(const Variant *variant, int32_t input) {
    return &variant->tensors[variant->inputs.items[input]].info;
}

static bool fail_for_name(const Bundle *bundle, const char *fault, const char *name) {
    Message names = {""};
    for (int32_t i = 0; i < bundle->input_count; i++) sw_append(&names, "%s'%s'", i ? ", " : "", bundle->inputs[i].name);
    return sw_fail(WRONG, "%s input '%s'. The model takes %s.", fault, name, *names.text ? names.text : "no inputs");
}

static bool put_in_order(const Bundle *bundle, const Tensor *inputs, size_t count, Tensor *ordered) {
    for (int32_t i = 0; i < bundle->input_count; i++) ordered[i].name = NULL;
    for (size_t given = 0; given < count; given++) {
        if (!inputs || !inputs[given].name) return sw_fail(WRONG, "Input %zu has no name.", given);
        const char *name = inputs[given].name;
        int32_t i = given < (size_t)bundle->input_count && !strcmp(name, bundle->inputs[given].name) ? given : 0;
        while (i < bundle->input_count && strcmp(name, bundle->inputs[i].name)) i++;
        if (i == bundle->input_count || ordered[i].name) return fail_for_name(bundle, i < bundle->input_count ? "Repeated" : "Unknown", name);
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

static bool takes(const Variant *variant, const Tensor *ordered) {
    for (int32_t i = 0; i < variant->inputs.count; i++)
        if (wanted_by(variant, i)->rank >= 0 && !sw_same_shape(wanted_by(variant, i), &ordered[i])) return false;
    return true;
}

/* The variant's own shapes, or the `given` ones for the inputs that it has shapes for. */
static void append_shapes(Message *message, const Variant *variant, const Tensor *given) {
    for (int32_t i = 0, written = 0; i < variant->inputs.count; i++)
        if (wanted_by(variant, i)->rank >= 0) {
            sw_append(message, "%s'%s' ", written++ ? ", " : "", wanted_by(variant, i)->name);
            sw_append_shape(message, given ? &given[i] : wanted_by(variant, i));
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

int32_t sw_match(const Bundle *bundle, const Tensor *inputs, size_t count, Tensor *ordered) {
    if (!put_in_order(bundle, inputs, count, ordered)) return -1;
    for (int32_t i = 0; i < bundle->input_count; i++)
        if (!check_type(&ordered[i], &bundle->inputs[i])) return -1;
    for (int32_t i = 0; i < bundle->variant_count; i++)
        if (takes(bundle->variants[i], ordered)) return i;
    fail_for_shapes(bundle, ordered);
    return -1;
}
