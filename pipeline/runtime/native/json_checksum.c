/* The manifest's checksum, as bundle/manifest.py takes it: spacing, line ends and the order of keys do not count. */
#include <stdio.h>

#include "files.h"

static void add(uint32_t *crc, const char *text) { *crc = sw_crc32(*crc, text, strlen(text)); }

static void add_code_unit(uint32_t *crc, uint32_t unit) {
    char escaped[16];
    snprintf(escaped, sizeof escaped, "\\u%04x", unit);
    add(crc, escaped);
}

static void add_string(uint32_t *crc, const char *text) {
    static const char special[] = "\"\\\b\f\n\r\t", letters[] = "\"\\bfnrt";
    add(crc, "\"");
    while (*text) {
        uint32_t point = (unsigned char)*text++;
        int following = (point >= 0xC0) + (point >= 0xE0) + (point >= 0xF0);
        if (following) point &= 0x3F >> following;
        for (; following && *text; following--) point = point << 6 | (*text++ & 0x3F);
        const char *found = point < 0x80 ? memchr(special, point, sizeof special - 1) : NULL;
        if (found) add(crc, (char[]){'\\', letters[found - special], 0});
        else if (point >= ' ' && point <= '~') add(crc, (char[]){point, 0});
        else if (point < 0x10000) add_code_unit(crc, point);
        else add_code_unit(crc, 0xD800 | (point - 0x10000) >> 10), add_code_unit(crc, 0xDC00 | (point & 0x3FF));
    }
    add(crc, "\"");
}

static void add_value(uint32_t *crc, const Json *json, const char *left_out) {
    if (json->type == JSON_WORD) add(crc, json->text);
    else if (json->type == JSON_STRING) add_string(crc, json->text);
    else {
        const char *separator = "";
        add(crc, json->type == JSON_OBJECT ? "{" : "[");
        JSON_EACH(item, json) {
            if (left_out && item->key && !strcmp(item->key, left_out)) continue;
            add(crc, separator);
            separator = ", ";
            if (item->key) add_string(crc, item->key), add(crc, ": ");
            add_value(crc, item, NULL);
        }
        add(crc, json->type == JSON_OBJECT ? "}" : "]");
    }
}

uint32_t sw_json_checksum(const Json *object, const char *left_out) {
    uint32_t crc = 0;
    add_value(&crc, object, left_out);
    return crc;
}
