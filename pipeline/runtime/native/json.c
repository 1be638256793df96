#include "json.h"

#include "tensors.h"

#define DEEPEST 100

typedef struct {
    Region *region;
    const char *at, *end;
    char *texts; /* room for all strings and words, none of which grows by more than a byte */
    Json *open;  /* the items of the arrays and objects that have begun and not ended */
    int32_t opened, room;
} Parser;

static const Json missing;

static int peek(Parser *parser) {
    while (parser->at < parser->end && memchr(" \t\r\n", *parser->at, 4)) parser->at++;
    return parser->at < parser->end ? *parser->at : 0;
}

static bool accept(Parser *parser, char wanted) { return peek(parser) == wanted && ++parser->at; }

/* The number in "\uXXXX", or -1. */
static int32_t read_escaped_number(Parser *parser) {
    if (parser->end - parser->at < 6 || memcmp(parser->at, "\\u", 2)) return -1;
    static const char digits[] = "0123456789abcdefABCDEF";
    int32_t number = 0;
    for (int i = 2; i < 6; i++) {
        const char *digit = memchr(digits, parser->at[i], sizeof digits - 1);
        if (!digit) return -1;
        number = 16 * number + (digit - digits < 16 ? digit - digits : digit - digits - 6);
    }
    parser->at += 6;
    return number;
}

static bool read_escape(Parser *parser) {
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *letter = parser->end - parser->at < 2 ? NULL : memchr(letters, parser->at[1], sizeof letters - 1);
    if (letter) {
        *parser->texts++ = meanings[letter - letters];
        parser->at += 2;
        return true;
    }
    int32_t point = read_escaped_number(parser);
    if (point >> 10 == 0xD800 >> 10) {
        int32_t low = read_escaped_number(parser);
        point = low >> 10 == 0xDC00 >> 10 ? 0x10000 + ((point & 0x3FF) << 10 | (low & 0x3FF)) : -1;
    }
    if (point >= 0) parser->texts = sw_put_utf8(parser->texts, point);
    return point >= 0;
}

static const char *read_string(Parser *parser) {
    const char *text = parser->texts;
    if (!accept(parser, '"')) return NULL;
    while (parser->at < parser->end && (unsigned char)*parser->at >= ' ' && *parser->at != '"') {
        if (*parser->at != '\\') *parser->texts++ = *parser->at++;
        else if (!read_escape(parser)) return NULL;
    }
    if (parser->at == parser->end || *parser->at++ != '"') return NULL;
    parser->texts++;
    return text;
}

static bool is_number(const char *text) {
    static const char digits[] = "0123456789";
    text += *text == '-';
    if (!strcmp(text, "Infinity")) return true; /* as Python writes it */
    size_t count = strspn(text, digits);
    if (count && *(text += count) == '.') count = strspn(++text, digits), text += count;
    if (count && (*text == 'e' || *text == 'E')) {
        text += 1 + (text[1] == '+' || text[1] == '-');
        count = strspn(text, digits), text += count;
    }
    return count && !*text;
}

static const char *read_word(Parser *parser) {
    const char *text = parser->texts;
    while (parser->at < parser->end && !strchr(" \t\r\n,]}", *parser->at)) *parser->texts++ = *parser->at++;
    parser->texts++;
    bool known = !strcmp(text, "true") || !strcmp(text, "false") || !strcmp(text, "null") || !strcmp(text, "NaN");
    return known || is_number(text) ? text : NULL;
}

static bool push(Parser *parser, Json item) {
    if (parser->opened == parser->room) {
        Json *larger = realloc(parser->open, (2 * (size_t)parser->room + 64) * sizeof item);
        if (!larger) return false;
        parser->open = larger, parser->room = 2 * parser->room + 64;
    }
    parser->open[parser->opened++] = item;
    return true;
}

static int by_key(const void *a, const void *b) { return strcmp(((const Json *)a)->key, ((const Json *)b)->key); }

static bool read_value(Parser *parser, Json *json, int depth) {
    int first = peek(parser);
    if (first != '[' && first != '{') {
        json->type = first == '"' ? JSON_STRING : JSON_WORD;
        return (json->text = first == '"' ? read_string(parser) : read_word(parser));
    }
    json->type = first == '[' ? JSON_ARRAY : JSON_OBJECT;
    char last = first == '[' ? ']' : '}';
    parser->at++;
    if (accept(parser, last)) return true;
    do {
        Json item = {0};
        if (json->type == JSON_OBJECT && !((item.key = read_string(parser)) && accept(parser, ':'))) return false;
        if (depth == DEEPEST || !read_value(parser, &item, depth + 1) || !push(parser, item)) return false;
        json->count++;
    } while (accept(parser, ','));
    if (!accept(parser, last) || !TAKE(parser->region, json->items, json->count)) return false;
    parser->opened -= json->count;
    memcpy(json->items, parser->open + parser->opened, json->count * sizeof *json);
    if (json->type == JSON_OBJECT) qsort(json->items, json->count, sizeof *json, by_key);
    return true;
}

const Json *sw_json_parse(Region *region, const char *text, size_t size) {
    Parser parser = {.region = region, .at = text, .end = text + size};
    Json *root;
    if (size >= 3 && !memcmp(text, "\xEF\xBB\xBF", 3)) parser.at += 3; /* some editors begin UTF-8 with this */
    if (size > 1 << 30 || !TAKE(region, parser.texts, size + 2) || !TAKE(region, root, 1)) return NULL;
    bool read = read_value(&parser, root, 0) && !peek(&parser) && parser.at == parser.end;
    free(parser.open);
    return read ? root : NULL;
}

const Json *sw_json_get(const Json *object, const char *key) {
    if (object->type != JSON_OBJECT || !object->count || !key) return &missing;
    const Json *found = bsearch(&(Json){.key = key}, object->items, object->count, sizeof *object, by_key);
    return found ? found : &missing;
}

const Json *sw_json_at(const Json *array, int64_t index) {
    return index >= 0 && index < array->count ? &array->items[index] : &missing;
}

bool sw_json_is(const Json *json, const char *text) { return json->text && !strcmp(json->text, text); }

const char *sw_json_text(const Json *json) { return json->type == JSON_STRING ? json->text : NULL; }

int64_t sw_json_size(const Json *json) {
    const char *text = json->type == JSON_WORD ? json->text : "";
    int64_t number = sw_read_number(&text);
    return *text ? -1 : number;
}
