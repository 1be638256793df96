"""Reading a model file and its tensors."""

import math
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from slicewright.pipeline.frontend.errors import ModelError, brief
from slicewright.pipeline.frontend.limits import MAX_NESTING, check_encoded, check_tensor

_LARGEST_FILE = 2**31  # what a protocol buffer can hold


def read_model(path: Path) -> onnx.ModelProto:
    """Parse the file, leaving external data where it is."""
    if not path.is_file():
        problem = "is not a file" if path.exists() else "does not exist"
        raise ModelError(f"The model {path} {problem}. Give the path of an .onnx file.")
    try:
        if path.stat().st_size >= _LARGEST_FILE:
            raise ModelError(f"{path} is past the 2 GiB limit of an ONNX file. Save it with external data.")
        content = np.memmap(path, np.uint8, mode="r").data if path.stat().st_size else memoryview(b"")
    except OSError as error:
        raise ModelError(f"The model {path} cannot be read: {error.strerror}.") from error
    return parse_model(content, str(path))


def parse_model(content: memoryview, name: str) -> onnx.ModelProto:
    check_encoded(content)
    try:
        model = onnx.ModelProto.FromString(content)
    except DecodeError:
        model = onnx.ModelProto()
    if model.HasField("graph"):
        return model
    if bytes(content[:64]).startswith(b"version https://git-lfs"):
        raise ModelError(f"{name} is a Git LFS pointer, not an ONNX model. Fetch it with `git lfs pull`.")
    raise ModelError(
        f"{name} is not a valid ONNX model: it is empty, truncated, of another format, or nested past the "
        f"limit of {MAX_NESTING} levels. Export or download it again."
    )


class TensorReader:
    """Turns the tensors of the model at `path` into arrays. External data is mapped, not copied."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._files: dict[str, np.ndarray] = {}

    def array(self, tensor: onnx.TensorProto) -> np.ndarray:
        try:
            dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
            check_tensor(tensor.name, tensor.dims, dtype.itemsize)
            if tensor.data_location != onnx.TensorProto.EXTERNAL:
                return numpy_helper.to_array(tensor)
            content = self._external_bytes(tensor, dtype)
            if dtype.kind in "biufc" and dtype.isbuiltin == 1:
                return np.require(content.view(dtype).reshape(tuple(tensor.dims)), requirements="A")
            packed = onnx.TensorProto(
                dims=tensor.dims, data_type=tensor.data_type, raw_data=content.tobytes()
            )
            return numpy_helper.to_array(packed)
        except (KeyError, TypeError, ValueError) as error:
            raise ModelError(
                f"The model is broken: the data of tensor {tensor.name!r} does not fit its type and shape "
                f"({brief(error)}). Export or download it again."
            ) from error

    def dense(self, tensor: onnx.SparseTensorProto) -> np.ndarray:
        values, indices = self.array(tensor.values), self.array(tensor.indices)
        check_tensor(tensor.values.name, tensor.dims, values.itemsize)
        array = np.zeros(tuple(tensor.dims), values.dtype)
        try:
            array.flat[indices if indices.ndim == 1 else np.ravel_multi_index(indices.T, array.shape)] = (
                values
            )
        except (IndexError, TypeError, ValueError) as error:
            raise ModelError(f"Sparse tensor {tensor.values.name!r} is broken: {brief(error)}") from error
        return array

    def embed(self, tensor: onnx.TensorProto) -> None:
        """Bring the external data of a tensor that stays in a node into that tensor."""
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            tensor.CopyFrom(numpy_helper.from_array(self.array(tensor), tensor.name))

    def _external_bytes(self, tensor: onnx.TensorProto, dtype: np.dtype) -> np.ndarray:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        if location not in self._files:
            self._files[location] = self._map(location, tensor.name)
        content = self._files[location]
        offset = int(entries.get("offset", 0))
        length = int(
            entries.get("length", min(math.prod(tensor.dims) * dtype.itemsize, content.size - offset))
        )
        if offset < 0 or length < 0 or offset + length > content.size:
            raise ModelError(
                f"The external data file {location!r} is too short for tensor {tensor.name!r}. "
                "Copy or download it again."
            )
        return content[offset : offset + length]

    def _map(self, location: str, name: str) -> np.ndarray:
        if self._path is None:
            raise ModelError(
                f"Tensor {name!r} has external data. Give the model's path, so that it is found."
            )
        file = (self._path.parent / location).resolve()
        # Download caches link both the model and its data into one other folder.
        folders = (self._path.parent.resolve(), self._path.resolve().parent)
        if not any(file.is_relative_to(folder) for folder in folders):
            raise ModelError(
                f"The external data of tensor {name!r} is at {location!r}, outside the model's folder. "
                "Save the model with its data beside it."
            )
        try:
            if not file.is_file():
                raise ModelError(f"The external data file {file} is missing. Copy it beside the model.")
            if file.stat().st_size == 0:
                return np.empty(0, np.uint8)
            return np.asarray(np.memmap(file, np.uint8, mode="r"))
        except OSError as error:
            raise ModelError(f"The external data file {file} cannot be read: {error.strerror}.") from error
