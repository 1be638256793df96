/* Arithmetic on a request's open sizes. bundle/sizes_record.py describes the records. */
#pragma once
#include "json.h"

/* The symbols take the first slots of a list of values, and each row the next. */
typedef struct {
    int32_t symbols, slots;
    struct Formula *rows;
} Formulas;

bool sw_read_formulas(Region *region, const Json *rows, int32_t symbols, Formulas *formulas);

/* -1 unless it is the number of a slot. */
int32_t sw_read_slot(const Formulas *formulas, const Json *json);

/* NULL unless it is a list of `count` slots. */
const int32_t *sw_read_slots(Region *region, const Formulas *formulas, const Json *list, int32_t count);

/* Whether the slot has the same value in every request. */
bool sw_is_fixed(const Formulas *formulas, int32_t slot);

/* Fills the slots after the symbols. False if a value has overflowed, and was cut to the largest or the lowest. */
bool sw_evaluate(const Formulas *formulas, int64_t *values);

void sw_gather(int64_t *target, const int64_t *values, const int32_t *slots, int32_t count);
