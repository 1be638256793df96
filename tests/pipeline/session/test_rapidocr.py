"""A public package that uses ONNX Runtime, with only the session's name replaced. It is fetched from PyPI."""

import json
import os
import subprocess
import sys

import pytest

# Without their dependencies, so that NumPy and ONNX Runtime stay the installed ones.
PACKAGES = "rapidocr-onnxruntime==1.4.4 opencv-python-headless pillow pyclipper pyyaml shapely six tqdm"
PAGES = [["Switch in five minutes", "Invoice 20481", "Total 97.50"], ["Another page of another size"]]
SCRIPT = """if True:
    import json, sys
    import onnxruntime, slicewright
    if sys.argv[1] == "slicewright":
        onnxruntime.InferenceSession = slicewright.InferenceSession
    import cv2, numpy as np
    from rapidocr_onnxruntime import RapidOCR

    read, found = RapidOCR(), []
    for lines in json.loads(sys.argv[2]):
        page = np.full((400 + 60 * len(lines), 640, 3), 255, np.uint8)
        for row, line in enumerate(lines):
            cv2.putText(page, line, (20, 80 + 90 * row), cv2.FONT_HERSHEY_SIMPLEX, 1.2, (0, 0, 0), 2)
        found += read(page)[0]
    print(json.dumps(found))
"""


@pytest.mark.slow
def test_rapidocr_reads_the_same_text_in_the_same_places(tmp_path):
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", tmp_path]
    subprocess.run([*install, *PACKAGES.split()], check=True)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([*sys.path, str(tmp_path)])}

    def read(engine):
        command = [sys.executable, "-c", SCRIPT, engine, json.dumps(PAGES)]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout), done.stderr.count("Compiling")

    expected, _ = read("onnxruntime")
    assert "20481" in expected[1][1]
    for compiles_expected in (3, 0):
        found, compiles = read("slicewright")
        assert compiles == compiles_expected
        assert [line[:2] for line in found] == [line[:2] for line in expected]
        assert [line[2] for line in found] == pytest.approx([line[2] for line in expected], abs=1e-3)
