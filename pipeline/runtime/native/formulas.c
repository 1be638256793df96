#include "formulas.h"

enum { NUMBER, ADD, MUL, DIV, LEAST, GREATEST };
static const char *const names[] = {"number", "add", "mul", "div", "min", "max"};

struct Formula {
    size_t op;
    int64_t a, b;
};

/* Any 64-bit number: the end of a slice is often the largest there is. */
static bool read_integer(const Json *json, int64_t *value) {
    if (json->type != JSON_WORD) return false;
    int sign = *json->text == '-' ? -1 : 1;
    const char *digit = json->text + (sign < 0);
    for (*value = 0; *digit >= '0' && *digit <= '9'; digit++)
        if (__builtin_mul_overflow(*value, 10, value) || __builtin_add_overflow(*value, sign * (*digit - '0'), value))
            return false;
    return !*digit;
}

bool sw_read_formulas(Region *region, const Json *rows, int32_t symbols, Formulas *formulas) {
    formulas->symbols = formulas->slots = symbols;
    if (rows->type != JSON_ARRAY || !TAKE(region, formulas->rows, rows->count)) return false;
    JSON_EACH(json, rows) {
        struct Formula *row = &formulas->rows[formulas->slots - symbols];
        while (row->op < COUNT(names) && !sw_json_is(sw_json_at(json, 0), names[row->op])) row->op++;
        if (row->op == NUMBER ? !read_integer(sw_json_at(json, 1), &row->a)
                              : row->op == COUNT(names) || (row->a = sw_read_slot(formulas, sw_json_at(json, 1))) < 0 ||
                                    (row->b = sw_read_slot(formulas, sw_json_at(json, 2))) < 0)
            return false;
        formulas->slots++;
    }
    return true;
}

int32_t sw_read_slot(const Formulas *formulas, const Json *json) {
    int64_t slot = sw_json_size(json);
    return slot < formulas->slots ? slot : -1;
}

const int32_t *sw_read_slots(Region *region, const Formulas *formulas, const Json *list, int32_t count) {
    int32_t *slots;
    if (list->type != JSON_ARRAY || list->count != count || !TAKE(region, slots, count)) return NULL;
    for (int32_t i = 0; i < count; i++)
        if ((slots[i] = sw_read_slot(formulas, &list->items[i])) < 0) return NULL;
    return slots;
}

bool sw_is_fixed(const Formulas *formulas, int32_t slot) {
    return slot >= formulas->symbols && formulas->rows[slot - formulas->symbols].op == NUMBER;
}

bool sw_evaluate(const Formulas *formulas, int64_t *values) {
    bool fits = true;
    const struct Formula *row = formulas->rows;
    for (int64_t *value = values + formulas->symbols; value < values + formulas->slots; value++, row++) {
        int64_t a = row->op == NUMBER ? row->a : values[row->a], b = row->op == NUMBER ? 0 : values[row->b];
        if (row->op == DIV) *value = b < 2 ? a : a / b - (a % b < 0);
        else if (row->op == LEAST) *value = MIN(a, b);
        else if (row->op == GREATEST) *value = MAX(a, b);
        else if (row->op == MUL ? __builtin_mul_overflow(a, b, value) : __builtin_add_overflow(a, b, value)) {
            *value = (row->op == MUL ? (a < 0) != (b < 0) : a < 0) ? INT64_MIN : INT64_MAX;
            fits = false;
        }
    }
    return fits;
}

void sw_gather(int64_t *target, const int64_t *values, const int32_t *slots, int32_t count) {
    for (int32_t i = 0; i < count; i++) target[i] = values[slots[i]];
}
