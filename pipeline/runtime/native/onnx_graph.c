#include "onnx_graph.h"

/* Fields, as onnx.proto numbers them. */
enum { MODEL_GRAPH = 7 };
enum { GRAPH_NODE = 1, GRAPH_NAME = 2, GRAPH_INITIALIZER = 5, GRAPH_INPUT = 11, GRAPH_OUTPUT = 12 };
enum { NODE_NAME = 3, TENSOR_NAME = 8, VALUE_NAME = 1, VALUE_TYPE = 2 };
enum { TYPE_TENSOR = 1, TYPE_SEQUENCE = 4, TYPE_OPTIONAL = 9, ELEMENT_TYPE = 1 };
/* Protocol Buffers' wire types. */
enum { VARINT = 0, EIGHT_BYTES = 1, DELIMITED = 2, FOUR_BYTES = 5 };

typedef struct {
    uint64_t number; /* 0 unless it is delimited */
    Span whole, content;
} Field;

static bool read_varint(Span *rest, uint64_t *value) {
    *value = 0;
    for (int shift = 0; shift < 64 && rest->size; shift += 7) {
        unsigned char byte = (rest->size--, *rest->data++);
        *value |= (uint64_t)(byte & 0x7F) << shift;
        if (byte < 0x80) return true;
    }
    return false;
}

/* False at the end, where `rest` is empty unless the message is malformed. */
static bool next_field(Span *rest, Field *field) {
    Span after = *rest;
    uint64_t tag, value = 0;
    if (!read_varint(&after, &tag)) return false;
    int wire = tag & 7;
    if (wire == VARINT || wire == DELIMITED ? !read_varint(&after, &value) : wire != EIGHT_BYTES && wire != FOUR_BYTES)
        return false;
    uint64_t size = wire == DELIMITED ? value : wire == EIGHT_BYTES ? 8 : wire == FOUR_BYTES ? 4 : 0;
    if (size > after.size) return false;
    *field =
        (Field){wire == DELIMITED ? tag >> 3 : 0, {rest->data, after.data + size - rest->data}, {after.data, size}};
    *rest = (Span){after.data + size, after.size - size};
    return true;
}

static Span find_field(Span message, uint64_t number) {
    for (Field field; next_field(&message, &field);)
        if (field.number == number) return field.content;
    return (Span){"", 0};
}

static bool read_pieces(Region *region, Span graph, uint64_t first, uint64_t last, uint64_t name_field,
                        Pieces *pieces) {
    Field field;
    Span rest = graph;
    size_t count = 0;
    while (next_field(&rest, &field)) count += field.number >= first && field.number <= last;
    if (rest.size || !TAKE(region, pieces->items, count)) return false;
    while (next_field(&graph, &field)) {
        if (field.number < first || field.number > last) continue;
        Span name = find_field(field.content, name_field);
        Piece piece = {sw_take_text(region, name.data, name.size), field.content};
        if (!piece.name) return false;
        pieces->items[pieces->count++] = piece;
    }
    return true;
}

static int by_name(const void *a, const void *b) { return strcmp(((const Piece *)a)->name, ((const Piece *)b)->name); }

bool sw_read_onnx(Region *region, Span model, OnnxGraph *graph) {
    Span bytes = find_field(model, MODEL_GRAPH);
    *graph = (OnnxGraph){.model = model};
    if (!bytes.size || !read_pieces(region, bytes, GRAPH_NODE, GRAPH_NODE, NODE_NAME, &graph->nodes) ||
        !read_pieces(region, bytes, GRAPH_INITIALIZER, GRAPH_INITIALIZER, TENSOR_NAME, &graph->constants) ||
        !read_pieces(region, bytes, GRAPH_INPUT, GRAPH_OUTPUT, VALUE_NAME, &graph->types))
        return false;
    qsort(graph->constants.items, graph->constants.count, sizeof(Piece), by_name);
    qsort(graph->types.items, graph->types.count, sizeof(Piece), by_name);
    return true;
}

int32_t sw_sequence_type(const Piece *value) {
    Span type = find_field(value->bytes, VALUE_TYPE), optional = find_field(type, TYPE_OPTIONAL);
    if (optional.size) type = find_field(optional, ELEMENT_TYPE);
    Span tensor = find_field(find_field(find_field(type, TYPE_SEQUENCE), ELEMENT_TYPE), TYPE_TENSOR);
    return tensor.size >= 2 && tensor.data[0] == (ELEMENT_TYPE << 3 | VARINT) ? tensor.data[1] : 0;
}

/* With no data it only counts. */
typedef struct {
    char *data;
    size_t size;
} Writer;

static void put(Writer *writer, Span bytes) {
    if (writer->data) memcpy(writer->data + writer->size, bytes.data, bytes.size);
    writer->size += bytes.size;
}

static void put_header(Writer *writer, int number, size_t size) {
    put(writer, (Span){(char[]){number << 3 | DELIMITED}, 1});
    for (; size >= 0x80; size >>= 7) put(writer, (Span){(char[]){size | 0x80}, 1});
    put(writer, (Span){(char[]){size}, 1});
}

static void put_field(Writer *writer, int number, Span content) {
    put_header(writer, number, content.size);
    put(writer, content);
}

static bool put_named(Writer *writer, int number, Pieces pieces, Names names) {
    for (size_t i = 0; i < names.count; i++) {
        const Piece *piece =
            bsearch(&(Piece){.name = names.items[i]}, pieces.items, pieces.count, sizeof *piece, by_name);
        if (!piece) return false;
        put_field(writer, number, piece->bytes);
    }
    return true;
}

static bool put_graph(Writer *writer, const OnnxGraph *graph, const Cut *cut) {
    for (size_t i = cut->first_node; i < cut->end_node; i++) put_field(writer, GRAPH_NODE, graph->nodes.items[i].bytes);
    put_field(writer, GRAPH_NAME, (Span){"slice", 5});
    return put_named(writer, GRAPH_INITIALIZER, graph->constants, cut->constants) &&
           put_named(writer, GRAPH_INPUT, graph->types, cut->inputs) &&
           put_named(writer, GRAPH_OUTPUT, graph->types, cut->outputs);
}

Span sw_cut_onnx(Region *region, const OnnxGraph *graph, const Cut *cut) {
    Writer counted = {0}, writer = {0};
    if (cut->end_node > graph->nodes.count || !put_graph(&counted, graph, cut)) return (Span){0};
    size_t around = graph->model.size - find_field(graph->model, MODEL_GRAPH).size;
    if (!TAKE(region, writer.data, around + 16 + counted.size)) return (Span){0};
    Span rest = graph->model;
    for (Field field; next_field(&rest, &field);) /* the versions of the operators, and the model's functions */
        if (field.number != MODEL_GRAPH) put(&writer, field.whole);
    put_header(&writer, MODEL_GRAPH, counted.size);
    put_graph(&writer, graph, cut);
    return (Span){writer.data, writer.size};
}
