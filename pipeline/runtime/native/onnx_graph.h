/* Cuts runs of nodes out of an ONNX file. Nodes, constants and types are copied as the bytes that they are. */
#pragma once
#include "base.h"

typedef struct {
    const char *data;
    size_t size;
} Span;

typedef struct {
    const char *name;
    Span bytes;
} Piece;

typedef struct {
    Piece *items;
    size_t count;
} Pieces;

typedef struct {
    Span model;
    Pieces nodes;               /* in order */
    Pieces constants, types;    /* sorted by name; the types are those of the graph's inputs and outputs */
} OnnxGraph;

typedef struct {
    const char **items;
    size_t count;
} Names;

typedef struct {
    size_t first_node, end_node;
    Names inputs, outputs, constants;
} Cut;

/* False if it is no ONNX file. `model` must outlive the graph. */
bool sw_read_onnx(Region *region, Span model, OnnxGraph *graph);

/* The file of a model with only these nodes. Its data are NULL if the graph lacks any part of the cut. */
Span sw_cut_onnx(Region *region, const OnnxGraph *graph, const Cut *cut);

/* The element type of the tensors in a sequence that one of the graph's `types` describes, or 0. */
int32_t sw_sequence_type(const Piece *type);
