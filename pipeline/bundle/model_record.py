"""What an ONNX file says of itself. A stored format: add fields only with defaults."""

from pydantic import BaseModel


class ValueRecord(BaseModel):
    name: str
    type: str  # as ONNX spells it: "tensor(float)", "seq(tensor(int64))". Empty if it is not declared
    shape: list[int | str | None] | None = None  # an open size is its name, or None if it has none


class ModelRecord(BaseModel):
    inputs: list[ValueRecord]
    outputs: list[ValueRecord]
    producer_name: str = ""
    graph_name: str = ""
    graph_description: str = ""
    domain: str = ""
    description: str = ""
    version: int = 0
    metadata: list[tuple[str, str]] = []
    data_files: list[str] = []  # of its external data, from the model's folder
