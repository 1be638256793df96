"""`slicewright serve --ray` on a real Ray cluster of two nodes.

Each replica of Ray Serve opens a port of its own on every interface, and no setting changes that. So the test
runs itself again in namespaces that have only loopback, and that end all of Ray's processes when it ends.
Ray's own time limits make it fail on a machine that is very busy.
"""

import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import numpy as np
import psutil
import pytest
from support.engine import PATIENCE
from support.models import ints, normal
from support.serving import connect, infer, serve_command
from tritonclient.utils import InferenceServerException

import slicewright

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not find_spec("ray"), reason="needs the extra `ray`")]
ONLY_LOOPBACK = [name for _, name in socket.if_nameindex()] == ["lo"]
UNSHARE = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]


@pytest.mark.skipif(ONLY_LOOPBACK, reason="this is the inner run")
def test_in_namespaces_of_its_own():
    if not (shutil.which("unshare") and shutil.which("ip")) or subprocess.run([*UNSHARE, "true"]).returncode:
        pytest.skip("needs unshare, ip, and the right to make namespaces")
    inner = [sys.executable, "-m", "pytest", "-q", "-s", "-m", "slow", __file__]
    done = subprocess.run(
        [*UNSHARE, "sh", "-c", 'ip link set lo up && "$@"; exit', "sh", *inner],
        capture_output=True,
        text=True,
    )
    print(done.stdout, done.stderr)
    assert done.returncode == 0 and "1 passed" in done.stdout


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    # Even with its statistics off, a head asks the clouds' metadata addresses where it runs unless it finds
    # this file, and reports once that they are off unless it has nowhere to.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_USAGE_STATS_REPORT_URL", "nowhere")
    # Or Ray replaces 127.0.0.1 by the machine's address on its network.
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    import ray
    from ray.cluster_utils import Cluster

    assert ray.util.get_node_ip_address() == "127.0.0.1"
    node = {"node_ip_address": "127.0.0.1", "num_cpus": 1, "object_store_memory": 100 << 20}
    cluster = Cluster()
    try:
        cluster.add_node(include_dashboard=False, **node)
        cluster.add_node(**node)
        yield cluster
    finally:
        cluster.shutdown()


def replicas():
    """Each replica's process, by that of its node."""
    found = {}
    for process in psutil.Process().children(recursive=True):
        try:
            if "ServeReplica" in " ".join(process.cmdline()):
                found[next(each.pid for each in process.parents() if each.name() == "raylet")] = process
        except psutil.NoSuchProcess:
            continue
    return found


def wait_until(condition):
    end = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.2)


@pytest.mark.skipif(not ONLY_LOOPBACK, reason="runs inside the test above")
def test_a_replica_is_killed_under_load(cluster, bundle, tmp_path):
    reference, outcomes, done = slicewright.load(bundle), [], threading.Event()

    def client(number):
        inputs = {"i": ints(number, 5), "x": normal(2, 3, seed=number), "flag": np.array([True, False])}
        expected = reference.run(inputs)["y"]
        with connect(port) as connection:
            while not done.wait(0.01):
                try:
                    np.testing.assert_array_equal(infer(connection, "lookup", inputs)["y"], expected)
                    outcomes.append("right")
                except InferenceServerException as error:
                    outcomes.append(error.status())

    def serves_again():
        start = len(outcomes)
        wait_until(lambda: len(outcomes) > start + 50 or any(each.done() for each in clients))
        return set(outcomes[start:]) <= {"right"}

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    arguments = f"lookup={bundle}", "--ray", cluster.address, "--port", port
    with serve_command(tmp_path / "log", *arguments) as (server, _):
        assert len(replicas()) == 2
        with ThreadPoolExecutor(4) as pool:
            clients = [pool.submit(client, number) for number in range(4)]
            try:
                assert serves_again()
                node, victim = replicas().popitem()
                victim.suspend()  # so that it dies with requests in hand
                time.sleep(1)
                victim.kill()
                wait_until(lambda: replicas().get(node, victim) != victim)
                wait_until(serves_again)
            finally:
                done.set()
        for each in clients:
            each.result()
        assert set(outcomes) <= {"right", "500", "503"}, Counter(outcomes)
        with connect(port) as connection:
            assert connection.get_model_metadata("lookup")["name"] == "lookup"
            with pytest.raises(InferenceServerException, match=r"400.*Missing input"):
                infer(connection, "lookup", {"i": ints(0, 1)})
        server.send_signal(signal.SIGTERM)
        assert server.wait(PATIENCE) == 0
        wait_until(lambda: not replicas())
    print("Outcomes:", Counter(outcomes))
