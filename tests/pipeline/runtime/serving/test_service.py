"""A server on loopback, through Triton's client and through plain HTTP."""

import gzip
import http.client
import json
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
import tritonclient.http as triton
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from prometheus_client.parser import text_string_to_metric_families
from support.command import slicewright_command
from support.engine import PATIENCE, Hooks
from support.models import assert_matches, ints, normal
from support.serving import connect, infer, serve_command
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from slicewright.pipeline.runtime.serving import protocol, single, tensors
from slicewright.pipeline.runtime.serving.service import Service
from slicewright.pipeline.runtime.serving.settings import ServerSettings

INPUTS = {"i": ints(5, 0), "x": normal(2, 3), "flag": np.array([True, False])}
INFER = "/v2/models/lookup/infer"
MOST_BYTES = 10_000


@pytest.fixture(scope="module")
def hooks():
    with pytest.MonkeyPatch.context() as patch:
        yield Hooks(patch)


@pytest.fixture(scope="module")
def port(bundle, hooks):
    options = ServerSettings({"lookup": bundle}, max_pending=2, max_body_bytes=MOST_BYTES)
    service = Service(options)
    with service.engine, single.listen("127.0.0.1", 0) as listener:
        server = single.new_server(service, options)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        yield listener.getsockname()[1]
        server.should_exit = True
        thread.join()


def send(port, path=INFER, body=None, headers=None):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
    content = json.dumps(body) if isinstance(body, dict) else body
    connection.request("GET" if body is None else "POST", path, content, headers or {})
    with connection.getresponse() as response:
        answer = response.status, response.read().decode()
    connection.close()
    return answer


def request(changes=None, **fields):
    """`changes` are by input."""
    inputs = [
        {"name": name, "datatype": np_to_triton_dtype(x.dtype), "shape": x.shape, "data": x.tolist()}
        | (changes or {}).get(name, {})
        for name, x in INPUTS.items()
    ]
    return {"inputs": inputs} | fields


def metric(port, name, **labels):
    families = text_string_to_metric_families(send(port, "/metrics")[1])
    samples = (sample for family in families for sample in family.samples)
    return sum(each.value for each in samples if each.name == name and labels.items() <= each.labels.items())


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("packing", [None, "gzip", "deflate"])
def test_tritons_client_gets_onnx_runtimes_answer(port, lookup, binary, packing):
    outputs = [triton.InferRequestedOutput("y", binary), triton.InferRequestedOutput("other", not binary)]
    larger = INPUTS | {"i": ints(1, 2, 3, -1), "x": normal(4, 3)}
    with connect(port) as client:
        for inputs, wanted in ((INPUTS, None), (larger, outputs)):
            options = {"outputs": wanted, "request_compression_algorithm": packing, "model_version": "1"}
            assert_matches(infer(client, "lookup", inputs, binary, **options), lookup, inputs)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.data(), st.sampled_from(list(tensors.DTYPES)), st.booleans())
def test_every_datatype_survives_the_way_there_and_back(data, datatype, binary):
    texts = st.text(st.characters(codec="utf-8", min_codepoint=1)) if datatype == "BYTES" else None
    array = data.draw(arrays(tensors.DTYPES[datatype], array_shapes(min_side=0, max_side=3), elements=texts))
    tensor = triton.InferInput("x", list(array.shape), datatype).set_data_from_numpy(array, binary)
    body, length = triton.InferenceServerClient.generate_request_body([tensor])
    _, inputs = protocol.read_request(body, length and str(length), {"x": datatype})
    np.testing.assert_array_equal(inputs["x"], array, strict=True)
    parts = protocol.write_response("m", None, inputs, {"x": binary})
    result = triton.InferenceServerClient.parse_response_body(b"".join(parts), header_length=len(parts[0]))
    back = result.as_numpy("x")
    if datatype == "BYTES" and binary:
        back = np.array([text.decode() for text in back.flat], object).reshape(back.shape)
    np.testing.assert_array_equal(back, array)


def test_health_and_metadata(port):
    with connect(port) as client:
        assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("lookup")
        assert not client.is_model_ready("other") and not client.is_model_ready("lookup", "2")
        assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
        metadata = client.get_model_metadata("lookup")
        with pytest.raises(InferenceServerException, match="has no POST /v2/repository"):
            client.load_model("other")
    assert metadata["inputs"][1] == {"name": "x", "datatype": "FP32", "shape": [-1, 3]}
    assert metadata["outputs"][1] == {"name": "other", "datatype": "BOOL", "shape": [2]}


def test_deadline_and_policy_are_parameters_and_are_counted(port, lookup):
    before = [metric(port, "slicewright_requests_total", code=code) for code in ("200", "504")]
    with connect(port) as client:
        for parameters in (
            {"policy": "background"},
            {"deadline_ms": 3e5},
            {"deadline_ms": 0, "run_late": True},
        ):
            assert_matches(infer(client, "lookup", INPUTS, parameters=parameters), lookup, INPUTS)
        for options in ({"parameters": {"deadline_ms": 1e-6}}, {"timeout": 1}):
            with pytest.raises(InferenceServerException, match=r"504.*no time left"):
                infer(client, "lookup", INPUTS, **options)
    after = [metric(port, "slicewright_requests_total", code=code) for code in ("200", "504")]
    assert np.subtract(after, before).tolist() == [3, 2]
    assert metric(port, "slicewright_processor_busy_seconds_total") > 0


def test_json_as_people_type_it(port):
    typed = request(
        {"x": {"datatype": "fp32", "data": [1, 2, 3, 4, 5, 6.5]}}, id="é", outputs=[{"name": "other"}]
    )
    code, text = send(port, body=json.dumps(typed, indent=2, ensure_ascii=False).encode("utf-8-sig"))
    other = {"name": "other", "datatype": "BOOL", "shape": [2], "data": [False, True]}
    assert (code, json.loads(text)["id"], json.loads(text)["outputs"]) == (200, "é", [other])


BINARY_X = json.dumps(request({"x": {"data": None, "parameters": {"binary_data_size": 24}}})).encode()


@pytest.mark.parametrize(
    ("body", "headers", "code", "cause"),
    [
        (b"", {}, 400, "Invalid JSON"),
        (b"[" * 5000, {}, 400, "Invalid JSON"),
        ({}, {}, 400, "inputs: Field required"),
        ({"inputs": request()["inputs"][:2]}, {}, 400, "Missing input 'flag'"),
        ({"inputs": request()["inputs"] * 2}, {}, 400, "given twice"),
        (request({"x": {"name": "z"}}), {}, 400, "Unknown input 'z'"),
        (request({"x": {"datatype": "FP64"}}), {}, 400, "the model takes FP32"),
        (request({"x": {"shape": [-1, 3]}}), {}, 400, "inputs.1.shape.0"),
        (request({"x": {"shape": [3, 2]}}), {}, 400, "nested as [2, 3]"),
        (request({"x": {"shape": [6], "data": [0] * 6}}), {}, 400, "shape"),
        (request({"x": {"shape": [1 << 60, 3], "data": [0]}}), {}, 400, "has 1 values"),
        (request({"x": {"data": [[1, 2, 3], [4]]}}), {}, 400, "different lengths"),
        (request({"x": {"data": [0, 0, 0, 0, 0, "1"]}}), {}, 400, "'1', which is not FP32"),
        (request({"x": {"data": [1e300] * 6}}), {}, 400, "outside the range of FP32"),
        (request({"i": {"data": [1.5, 0]}}), {}, 400, "1.5, which is not INT64"),
        (request({"i": {"data": [1 << 63, 0]}}), {}, 400, "outside the range of INT64"),
        (request({"i": {"data": [99, 0]}}), {}, 400, "index is out of range"),
        (request(outputs=[{"name": "z"}]), {}, 400, "Unknown output 'z'"),
        (request(parameters={"deadline": 5}), {}, 400, "deadline_ms"),
        (request(parameters={"deadline_ms": "soon"}), {}, 400, "parameters.deadline_ms"),
        (request(parameters={"policy": "soonest"}), {}, 400, "Unknown policy"),
        (request(parameters={"processor": "abacus"}), {}, 400, "abacus"),
        (BINARY_X + bytes(24), {}, 400, "need the header"),
        (BINARY_X + bytes(20), {protocol.JSON_LENGTH: len(BINARY_X)}, 400, "has 20 bytes"),
        (BINARY_X + bytes(28), {protocol.JSON_LENGTH: len(BINARY_X)}, 400, "add up to"),
        (BINARY_X, {protocol.JSON_LENGTH: -1}, 400, "Inference-Header-Content-Length is '-1'"),
        (BINARY_X, {"Content-Encoding": "gzip"}, 400, "not valid gzip"),
        (BINARY_X, {"Content-Encoding": "br"}, 415, "'br'"),
        (b"", {"Content-Length": 1 << 40}, 413, "limit of 10000 bytes"),
        ([bytes(MOST_BYTES), b" "], {}, 413, "limit of 10000 bytes"),
        (gzip.compress(bytes(100 * MOST_BYTES)), {"Content-Encoding": "gzip"}, 413, "limit of 10000 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_told_why(port, body, headers, code, cause):
    status, text = send(port, body=body, headers=headers)
    assert (status, cause in json.loads(text)["error"]) == (code, True), text


def test_a_full_queue_refuses_and_another_policy_gets_through(port, hooks):
    gate = hooks.hold("cpu")
    with ThreadPoolExecutor(3) as pool:
        accepted = [pool.submit(send, port, body=request()) for _ in range(2)]
        while metric(port, "slicewright_pending_requests", policy="latency") < 2:
            wait(accepted, 0.005)
        code, text = send(port, body=request())
        accepted.append(pool.submit(send, port, body=request(parameters={"deadline_ms": 3e5})))
        gate.open()
    assert (code, [future.result()[0] for future in accepted]) == (429, [200] * 3), text


def test_the_command_drains_on_sigterm(bundle, tmp_path):
    body = json.dumps(request()).encode()
    with serve_command(tmp_path / "log", f"lookup={bundle}", "--port", 0) as (process, port):
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
        connection.request("POST", INFER, body[:9], {"Content-Length": len(body)})
        assert send(port, "/v2/health/ready")[0] == 200
        process.send_signal(signal.SIGTERM)
        with pytest.raises(ConnectionError):
            while True:
                send(port, "/v2/health/live")
                threading.Event().wait(0.02)
        connection.send(body[9:])
        assert connection.getresponse().status == 200
        assert process.wait(PATIENCE) == 0


def test_mistakes_in_the_command_are_named(bundle):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for arguments, cause in [
            ([bundle, "--port", taken.getsockname()[1]], "already in use"),
            ([bundle, bundle], "Two models are called 'lookup'"),
            ([f"a b={bundle}"], "is not NAME=BUNDLE"),
            (["a=nowhere", "--port", 0], "nowhere"),
            ([bundle, "--batchable", "other"], "the models are lookup"),
            ([bundle, "--batchable", "lookup", "--port", 0], "the first axis of 'flag' is not the batch"),
            ([bundle, "--replicas", 2], "needs --ray"),
            ([bundle, "--ray", "auto", "--replicas", "3:1"], "not '3:1'"),
        ]:
            result = slicewright_command("serve", *arguments)
            assert (result.code, cause in result.stderr) == (1, True), result.stderr
