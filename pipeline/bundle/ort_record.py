"""What the manifest says of the ONNX graph that `ort` slices are cut from."""

from pydantic import BaseModel


class OrtUnit(BaseModel):
    nodes: int  # how many of the stored graph's nodes, taken in order, are this unit's; 0 if it is left out
    inputs: list[str]
    constants: list[str]
    outputs: dict[str, int]  # each with the last unit that reads it; the caller comes after every unit


class ProviderRecord(BaseModel):
    options: dict[str, str]
    plugin: str | None  # the library that the platform file named


class OrtRecord(BaseModel):
    graph: str  # an ordinary ONNX file, in which every tensor that crosses a cut is an input or an output
    weights: str | None  # its external data
    units: list[OrtUnit]
    supported: list[bool]
    weight_bytes: list[int]
    memory_bytes: int
    providers: dict[str, ProviderRecord] = {}  # those that a platform file has set up
