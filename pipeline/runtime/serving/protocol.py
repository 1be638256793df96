"""The bodies of an inference request and its response, with the extension for binary tensors."""

import json
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from slicewright.pipeline.runtime.inputs import InputError, Tensors
from slicewright.pipeline.runtime.serving import tensors

JSON_LENGTH = "inference-header-content-length"  # the header that says where the binary tensors begin

_Count = Annotated[int, Field(ge=0, lt=1 << 62)]


class _Object(BaseModel):
    """An unknown key is refused: a misspelt deadline must not pass as none."""

    model_config = ConfigDict(strict=True, extra="forbid")


class _Parameters(_Object):
    content_type: str | None = None  # other servers' clients send this hint, which says nothing of tensors


class _InputParameters(_Parameters):
    binary_data_size: _Count | None = None


class _OutputParameters(_Parameters):
    binary_data: bool | None = None


class _RequestParameters(_Parameters):
    binary_data_output: bool = False
    policy: str | None = None
    deadline_ms: float | None = None
    timeout: _Count = 0  # Triton's deadline, in microseconds; 0 is none
    run_late: bool = False
    processor: str | None = None


class _Input(_Object):
    name: str
    datatype: str
    shape: list[_Count] = Field(max_length=32)
    parameters: _InputParameters | None = None
    data: Any = None


class _Output(_Object):
    name: str
    parameters: _OutputParameters | None = None


class InferenceRequest(_Object):
    id: str | None = None
    parameters: _RequestParameters | None = None
    inputs: list[_Input]
    outputs: list[_Output] | None = None

    def terms(self, seconds_spent: float) -> dict[str, Any]:
        """The arguments of `submit`."""
        given = self.parameters or _NO_PARAMETERS
        limits = [limit for limit in (given.deadline_ms, given.timeout / 1e3 or None) if limit is not None]
        return {
            "policy": given.policy,
            "deadline_ms": min(limits) - seconds_spent * 1e3 if limits else None,
            "run_late": given.run_late,
            "processor": given.processor,
        }

    def wanted(self, names: Sequence[str]) -> dict[str, bool]:
        """The outputs to send, each with whether it goes as bytes."""
        binary = (self.parameters or _NO_PARAMETERS).binary_data_output
        wanted = {}
        for output in self.outputs or ():
            if output.name not in names:
                raise InputError(f"Unknown output {output.name!r}. The model gives {', '.join(names)}.")
            own = output.parameters.binary_data if output.parameters else None
            wanted[output.name] = binary if own is None else own
        return wanted or dict.fromkeys(names, binary)


_NO_PARAMETERS = _RequestParameters()


def read_request(
    body: bytes, json_length: str | None, datatypes: Mapping[str, str]
) -> tuple[InferenceRequest, Tensors]:
    """`datatypes` are those of the model's inputs. The arrays may point into `body`."""
    end = _json_end(body, json_length)
    try:
        request = InferenceRequest.model_validate_json(body[:end].removeprefix(b"\xef\xbb\xbf"))
    except ValidationError as error:
        raise InputError(_first_problem(error)) from None
    arrays = {}
    for tensor in request.inputs:
        name, datatype = tensor.name, tensor.datatype.upper()
        if name not in datatypes:
            raise InputError(f"Unknown input {name!r}. The model takes {', '.join(datatypes)}.")
        if name in arrays:
            raise InputError(f"The input {name!r} is given twice.")
        if datatype != datatypes[name]:
            raise InputError(
                f"{name!r} has datatype {tensor.datatype}, but the model takes {datatypes[name]}."
            )
        size = tensor.parameters.binary_data_size if tensor.parameters else None
        if (size is None) == (tensor.data is None):
            raise InputError(f"{name!r} needs either `data` or the parameter `binary_data_size`.")
        if size is None:
            arrays[name] = tensors.from_json(name, datatype, tensor.shape, tensor.data)
        else:
            arrays[name] = tensors.from_binary(
                name, datatype, tensor.shape, memoryview(body)[end : end + size]
            )
            end += size
    if end != len(body):
        raise InputError(f"The body has {len(body)} bytes, but its JSON and binary tensors add up to {end}.")
    return request, arrays


def write_response(
    model: str, request_id: str | None, outputs: Mapping[str, np.ndarray], wanted: Mapping[str, bool]
) -> list[bytes]:
    """The JSON, and then each binary tensor."""
    described, parts = [], []
    for name, binary in wanted.items():
        array = outputs[name]
        tensor: dict[str, Any] = {
            "name": name,
            "datatype": tensors.DATATYPES[array.dtype],
            "shape": array.shape,
        }
        if binary:
            parts.append(tensors.to_binary(array))
            tensor["parameters"] = {"binary_data_size": len(parts[-1])}
        else:
            tensor["data"] = array.reshape(-1).tolist()
        described.append(tensor)
    response: dict[str, Any] = {"model_name": model, "model_version": "1", "outputs": described}
    if request_id is not None:
        response["id"] = request_id
    return [json.dumps(response).encode(), *parts]


def _json_end(body: bytes, json_length: str | None) -> int:
    if json_length is None:
        return len(body)
    if not json_length.isdecimal() or len(json_length) > 18 or int(json_length) > len(body):
        raise InputError(
            f"Inference-Header-Content-Length is {json_length!r}, in a body of {len(body)} bytes."
        )
    return int(json_length)


def _first_problem(error: ValidationError) -> str:
    problem = error.errors(include_input=False)[0]
    where = ".".join(map(str, problem["loc"])) or "the body"
    if problem["type"] == "json_invalid":
        return f"{problem['msg']}. Binary tensors need the header Inference-Header-Content-Length."
    if problem["type"] != "extra_forbidden":
        return f"At {where}: {problem['msg']}."
    known = f" The parameters are {', '.join(_RequestParameters.model_fields)}."
    return f"This server does not know {where}.{known if problem['loc'][0] == 'parameters' else ''}"
