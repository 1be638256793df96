"""Reads what a model declares: its inputs and outputs, its metadata, and the files of its external data."""

from collections.abc import Iterator
from pathlib import Path

import onnx
from google.protobuf.message import Message

from slicewright.pipeline.bundle.model_record import ModelRecord, ValueRecord
from slicewright.pipeline.frontend.inputs import run_time_inputs
from slicewright.pipeline.frontend.read import read_model

_TYPE_NAMES = {number: name.lower() for name, number in onnx.TensorProto.DataType.items()}


def describe_model(source: Path | onnx.ModelProto) -> ModelRecord:
    model = source if isinstance(source, onnx.ModelProto) else read_model(source)
    return ModelRecord(
        inputs=[_value(value) for value in run_time_inputs(model.graph)],
        outputs=[_value(value) for value in model.graph.output],
        producer_name=_text(model.producer_name),
        graph_name=_text(model.graph.name),
        graph_description=_text(model.graph.doc_string),
        domain=_text(model.domain),
        description=_text(model.doc_string),
        version=model.model_version,
        metadata=[(_text(entry.key), _text(entry.value)) for entry in model.metadata_props],
        data_files=sorted(set(_data_files(model))),
    )


def _value(value: onnx.ValueInfoProto) -> ValueRecord:
    record = ValueRecord(name=_text(value.name), type=_type_name(value.type))
    if value.type.tensor_type.HasField("shape"):
        record.shape = [
            dim.dim_value
            if dim.HasField("dim_value") and dim.dim_value >= 0
            else _text(dim.dim_param) or None
            for dim in value.type.tensor_type.shape.dim
        ]
    return record


def _type_name(kind: onnx.TypeProto) -> str:
    match kind.WhichOneof("value"):
        case "tensor_type" if kind.tensor_type.elem_type:
            return f"tensor({_TYPE_NAMES.get(kind.tensor_type.elem_type)})"
        case "sequence_type":
            return f"seq({_type_name(kind.sequence_type.elem_type)})"
        case "optional_type":
            return f"optional({_type_name(kind.optional_type.elem_type)})"
        case "map_type":
            return f"map({_TYPE_NAMES.get(kind.map_type.key_type)},{_type_name(kind.map_type.value_type)})"
    return ""


def _data_files(message: Message) -> Iterator[str]:
    """Of the tensors at any depth: in attributes, subgraphs and functions too."""
    if isinstance(message, onnx.TensorProto):
        if message.data_location == onnx.TensorProto.EXTERNAL:
            yield from (_text(entry.value) for entry in message.external_data if entry.key == "location")
    elif not isinstance(message, onnx.ValueInfoProto):
        for field, value in message.ListFields():
            if field.message_type:
                for part in [value] if isinstance(value, Message) else value:
                    yield from _data_files(part)


def _text(value: str | bytes) -> str:
    """Protocol buffers give bytes for a string that is not UTF-8."""
    return value if isinstance(value, str) else value.decode(errors="replace")
