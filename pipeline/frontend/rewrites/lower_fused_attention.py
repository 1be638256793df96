"""ONNX Runtime's own two attention operators as products and a softmax, masked as its CPU kernels mask."""

import math
from itertools import accumulate, pairwise

import numpy as np
import onnx

from slicewright.pipeline.frontend.rewrites.spelling import Spelling


def attention(s: Spelling) -> list[str] | None:
    source, weights, bias, mask, past, score_bias = map(s.input, range(6))
    if s.get("do_rotary", 0) or s.get("past_present_share_buffer", 0):
        return None
    projected = s.plus(s.op("MatMul", source, weights), bias)
    widths = s.get("qkv_hidden_sizes", ()) or [s.shape(weights)[1] // 3] * 3
    queries, keys, values = (_heads(s, part) for part in _split(s, projected, widths))
    if past:
        earlier = (s.reshape(s.part(past, 0, i, i + 1), *s.shape(past)[1:]) for i in range(2))
        keys, values = (s.op("Concat", *pair, axis=2) for pair in zip(earlier, (keys, values), strict=True))
    result = _attend(s, queries, keys, values, mask, score_bias)
    if not any(s.node.outputs[1:]) or s.shape(keys) != s.shape(values):
        return [result] if result else None
    present = s.op("Concat", *(s.reshape(x, 1, *s.shape(x)) for x in (keys, values)), axis=0)
    return [result, present] if result else None


def multi_head_attention(s: Spelling) -> list[str] | None:
    *operands, bias, mask, score_bias, past_keys, past_values = map(s.input, range(8))
    ranks = [len(s.shape(name)) for name in operands if name]
    if ranks not in ([3, 3, 3], [3, 4, 4]) or len(s.node.inputs) > 8 or (past_keys and 4 in ranks):
        return None
    if s.get("unidirectional", 0) and s.shape(operands[0])[1] != s.shape(operands[1])[-2]:
        return None
    # Keys and values that come split into heads have had their bias.
    widths = [s.shape(name)[-1] for name, rank in zip(operands, ranks, strict=True) if rank == 3]
    biases = _split(s, bias, widths) if bias else [""] * len(widths)
    operands[: len(widths)] = [_heads(s, s.plus(*pair)) for pair in zip(operands, biases, strict=False)]
    queries, keys, values = operands
    if past_keys:
        keys, values = s.op("Concat", past_keys, keys, axis=2), s.op("Concat", past_values, values, axis=2)
    result = _attend(s, queries, keys, values, mask, score_bias)
    return ([result] if 4 in ranks else [result, keys, values]) if result else None


def _split(s: Spelling, name: str, widths: list[int]) -> list[str]:
    return [s.part(name, -1, start, end) for start, end in pairwise(accumulate(widths, initial=0))]


def _heads(s: Spelling, name: str) -> str:
    (batch, length, width), heads = s.shape(name), s.node.attributes["num_heads"]
    return s.op("Transpose", s.reshape(name, batch, length, heads, width // heads), perm=[0, 2, 1, 3])


def _attend(s: Spelling, queries: str, keys: str, values: str, mask: str, score_bias: str) -> str | None:
    (batch, heads, length, depth), (context, width) = s.shape(queries), s.shape(values)[2:]
    penalty = mask and _penalty(s, mask, batch, length, context)
    if penalty is None:
        return None
    if s.get("unidirectional", 0):
        later = s.op("Less", s.reshape(s.count(context, context - length), length, 1), s.count(context))
        penalty = s.op("Where", later, s.number(float(np.finfo(np.float32).min)), penalty or s.number(0))
    scores = s.main("MatMul", queries, s.op("Transpose", keys, perm=[0, 1, 3, 2]))
    scores = s.op("Mul", scores, s.number(s.get("scale", 0) or 1 / math.sqrt(depth)))
    result = s.op("MatMul", s.op("Softmax", s.plus(scores, s.plus(score_bias, penalty))), values)
    return s.reshape(s.op("Transpose", result, perm=[0, 2, 1, 3]), batch, length, heads * width)


def _penalty(s: Spelling, mask: str, batch: int, length: int, context: int) -> str | None:
    """What a mask adds to the scores. It has a flag for each key or score, or each sample's end and start."""
    shape = s.shape(mask)
    if shape in ((batch, context), (batch, length, context)):
        flags = s.reshape(mask, batch, 1, length if len(shape) == 3 else 1, context)
        seen = s.op("Greater", flags, s.number(0, "int32"))
    elif shape in ((batch,), (2 * batch,)):
        bounds = s.reshape(s.op("Cast", mask, to=onnx.TensorProto.INT64), shape[0], 1, 1, 1)
        seen = s.op("Less", s.count(context), s.part(bounds, 0, 0, batch))
        if shape != (batch,):
            starts = s.part(bounds, 0, batch, 2 * batch)
            seen = s.op("And", seen, s.op("GreaterOrEqual", s.count(context), starts))
    else:
        return None
    return s.op("Where", seen, s.number(0), s.number(s.get("mask_filter_value", -10000)))
