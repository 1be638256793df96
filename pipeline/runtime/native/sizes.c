/* Reads a request's open sizes from its tensors' shapes, and checks them before any kernel uses them. */
#include "bundle.h"

#define WRONG SLICEWRIGHT_BAD_ARGUMENT

struct Symbol {
    const char *name;
    int32_t tensor, input; /* among the variant's tensors and inputs. Either may be -1 */
    int64_t axis, low, high, typical;
};

struct Requirement {
    int32_t left, right;
    int64_t symbols;
    const char *relation, *cause;
};

static bool read_symbols(Variant *variant, const Json *list) {
    Sizes *sizes = &variant->sizes;
    if (!TAKE(&variant->region, sizes->symbols, list->count)) return false;
    struct Symbol *symbol = sizes->symbols;
    JSON_EACH(json, list) {
        *symbol = (struct Symbol){sw_text_of(json, "name"), sw_find_tensor(variant, sw_text_of(json, "tensor")), -1,
                                  sw_size_of(json, "axis"), sw_size_of(json, "low"), sw_size_of(json, "high"),
                                  sw_size_of(json, "typical")};
        for (int32_t i = 0; i < variant->inputs.count; i++)
            if (variant->inputs.items[i] == symbol->tensor) symbol->input = i;
        if (!symbol->name || symbol->axis < 0 || symbol->low < 0 || symbol->typical < 0) return false;
        if (symbol->input >= 0 && symbol->axis >= variant->tensors[symbol->tensor].info.rank) return false;
        sizes->given += symbol->input >= 0 && symbol == sizes->symbols + sizes->given;
        symbol++;
    }
    return true;
}

static bool read_requirements(Variant *variant, const Json *list) {
    Sizes *sizes = &variant->sizes;
    if (!TAKE(&variant->region, sizes->requirements, list->count)) return false;
    JSON_EACH(json, list) {
        struct Requirement read = {sw_read_slot(&sizes->formulas, sw_json_get(json, "left")),
                                   sw_read_slot(&sizes->formulas, sw_json_get(json, "right")), sw_size_of(json, "symbols"),
                                   sw_text_of(json, "relation"), sw_text_of(json, "cause")};
        if (read.left < 0 || read.right < 0 || !read.relation || !read.cause) return false;
        sizes->requirements[sizes->requirement_count++] = read;
    }
    return true;
}

/* An open axis becomes -1 in the tensor's description. */
static bool read_open_type(Variant *variant, const Json *json, NamedTensor *tensor) {
    const Formulas *formulas = &variant->sizes.formulas;
    const Json *shape = sw_json_get(json, "shape"), *values = sw_json_get(json, "values");
    int64_t *extents;
    tensor->symbols = sw_size_of(json, "symbols");
    if (values->type == JSON_ARRAY) {
        tensor->info.type = sw_type_named(sw_text_of(json, "dtype"));
        tensor->info.rank = shape->count;
        if (!(tensor->info.shape = sw_read_sizes(&variant->region, shape))) return false;
        return (tensor->value_slots = sw_read_slots(&variant->region, formulas, values, sw_elements(&tensor->info)));
    }
    if (tensor->info.rank < 0) return true;
    if (!(tensor->shape_slots = sw_read_slots(&variant->region, formulas, shape, tensor->info.rank)) ||
        !TAKE(&variant->region, extents, shape->count))
        return false;
    for (int32_t i = 0; i < shape->count; i++)
        extents[i] = sw_is_fixed(formulas, tensor->shape_slots[i]) ? tensor->info.shape[i] : -1;
    return (tensor->info.shape = extents);
}

bool sw_read_open_sizes(Variant *variant) {
    const Json *json = sw_json_get(variant->json, "sizes"), *symbols = sw_json_get(json, "symbols");
    if (json->type != JSON_OBJECT) return true;
    if (!read_symbols(variant, symbols) ||
        !sw_read_formulas(&variant->region, sw_json_get(json, "formulas"), symbols->count, &variant->sizes.formulas) ||
        !read_requirements(variant, sw_json_get(json, "requirements")) ||
        (variant->sizes.work = sw_read_slot(&variant->sizes.formulas, sw_json_get(json, "work"))) < 0)
        return false;
    JSON_EACH(type, sw_json_get(json, "types")) {
        int32_t number = sw_find_tensor(variant, type->key);
        if (number >= 0 && !read_open_type(variant, type, &variant->tensors[number])) return false;
    }
    return true;
}

void sw_append_size(Message *message, const Variant *variant, int32_t slot) {
    const struct Symbol *symbol = slot < variant->sizes.formulas.symbols ? &variant->sizes.symbols[slot] : NULL;
    if (symbol && symbol->high < LARGEST_SIZE) sw_append(message, "%jd:%jd", (intmax_t)symbol->low, (intmax_t)symbol->high);
    else sw_append(message, "%s", symbol ? symbol->name : "?");
}

static bool check(const Sizes *sizes, int64_t *values, int32_t known) {
    for (int32_t i = 0; i < known; i++) {
        const struct Symbol *symbol = &sizes->symbols[i];
        if (values[i] < symbol->low || values[i] > symbol->high)
            return sw_fail(WRONG, "%s is %jd, outside its range of %jd:%jd", symbol->name, (intmax_t)values[i],
                           (intmax_t)symbol->low, (intmax_t)symbol->high);
    }
    bool fits = sw_evaluate(&sizes->formulas, values);
    for (const struct Requirement *each = sizes->requirements; each < sizes->requirements + sizes->requirement_count; each++) {
        intmax_t left = values[each->left], right = values[each->right];
        char relation = *each->relation;
        if (each->symbols > known || left == right || relation == (left < right ? '<' : '>')) continue;
        if (relation == '=') return sw_fail(WRONG, "%s needs equal sizes, and gets %jd and %jd", each->cause, left, right);
        return sw_fail(WRONG, "%s needs a size of at %s %jd, and gets %jd", each->cause, relation == '<' ? "most" : "least",
                       right, left);
    }
    return fits || sw_fail(WRONG, "the sizes overflow an index");
}

bool sw_size_request(const Variant *variant, const Tensor *inputs, int64_t *values) {
    const Sizes *sizes = &variant->sizes;
    for (int32_t i = 0; i < sizes->formulas.symbols; i++) {
        const struct Symbol *symbol = &sizes->symbols[i];
        values[i] = i < sizes->given ? inputs[symbol->input].shape[symbol->axis] : symbol->typical;
    }
    if (!check(sizes, values, sizes->given)) return false;
    for (int32_t i = 0; i < variant->inputs.count; i++) {
        const NamedTensor *tensor = &variant->tensors[variant->inputs.items[i]];
        for (int32_t axis = 0; tensor->shape_slots && axis < tensor->info.rank; axis++) {
            int32_t slot = tensor->shape_slots[axis];
            if (inputs[i].shape[axis] != values[slot])
                return sw_fail(WRONG, "axis %d of '%s' is %jd, while the other inputs make %s %jd", axis, tensor->info.name,
                               (intmax_t)inputs[i].shape[axis], slot < sizes->given ? sizes->symbols[slot].name : "it",
                               (intmax_t)values[slot]);
        }
    }
    return true;
}

/* -1 for a symbol whose tensor the model has lost, and so does not use. */
static int64_t maker_of(const Variant *variant, int32_t symbol) {
    int32_t tensor = variant->sizes.symbols[symbol].tensor;
    return tensor < 0 ? -1 : variant->tensors[tensor].maker;
}

int64_t sw_next_size(const Workspace *workspace, int64_t start) {
    for (int32_t i = workspace->known; i < workspace->variant->sizes.formulas.symbols; i++)
        if (maker_of(workspace->variant, i) >= start) return maker_of(workspace->variant, i) + 1;
    return INT64_MAX;
}

bool sw_learn_sizes(Workspace *workspace, int64_t end) {
    const Variant *variant = workspace->variant;
    int32_t known = workspace->known;
    for (; known < variant->sizes.formulas.symbols && maker_of(variant, known) < end; known++) {
        const struct Symbol *symbol = &variant->sizes.symbols[known];
        View view;
        if (symbol->tensor < 0) continue;
        if (!sw_view(workspace, symbol->tensor, &view)) return false;
        if (symbol->axis >= view.tensor.rank) return sw_fail(WRONG, "The model has no size %s for these inputs.", symbol->name);
        workspace->sizes[known] = view.tensor.shape[symbol->axis];
    }
    if (known > workspace->known && !check(&variant->sizes, workspace->sizes, known))
        return sw_fail(WRONG, "A size that depends on the inputs' values does not suit the model: %s.", slicewright_error());
    workspace->known = known;
    return true;
}

void sw_compute_constant(const NamedTensor *tensor, const int64_t *values, void *data) {
    for (int64_t i = 0; i < sw_elements(&tensor->info); i++) {
        int64_t value = values[tensor->value_slots[i]];
        if (tensor->info.type == SLICEWRIGHT_INT64) ((int64_t *)data)[i] = value;
        else if (tensor->info.type == SLICEWRIGHT_INT32) ((int32_t *)data)[i] = value;
        else ((uint8_t *)data)[i] = value;
    }
}
