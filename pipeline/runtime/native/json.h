/* JSON, as the manifest, the plan and a device's launch table are written.

   Looking into a value of the wrong type gives a missing value, so a reader checks only what it ends up with. */
#pragma once
#include "base.h"

typedef struct Json {
    enum { JSON_MISSING, JSON_WORD, JSON_STRING, JSON_ARRAY, JSON_OBJECT } type; /* words: numbers, true, false, null */
    int32_t count;      /* of `items` */
    const char *key;    /* in an object */
    const char *text;   /* a word as written, or a string in UTF-8 with the bytes C0 80 for a zero */
    struct Json *items; /* an object's are sorted by key */
} Json;

#define JSON_EACH(item, json) for (const Json *item = (json)->items, *end_ = item ? item + (json)->count : NULL; \
                                   item != end_; item++)

/* NULL if `text` is not JSON. The result lives in `region`. */
const Json *sw_json_parse(Region *region, const char *text, size_t size);

const Json *sw_json_get(const Json *object, const char *key);
const Json *sw_json_at(const Json *array, int64_t index);
bool sw_json_is(const Json *json, const char *text);

/* NULL unless it is a string. */
const char *sw_json_text(const Json *json);

/* -1 unless it is a whole number from 0 up. */
int64_t sw_json_size(const Json *json);

static inline const char *sw_text_of(const Json *object, const char *key) {
    return sw_json_text(sw_json_get(object, key));
}

static inline int64_t sw_size_of(const Json *object, const char *key) { return sw_json_size(sw_json_get(object, key)); }

/* The CRC-32 of Python's `json.dumps(object, sort_keys=True)`, without the member `left_out`. */
uint32_t sw_json_checksum(const Json *object, const char *left_out);
