"""A detector on every frame, a classifier now and then, and heavy work in the background.

    python examples/engine/robot.py

The networks have random weights. Their bundles go to out/robot, where robot.toml finds them too.
"""

import os
import time
from pathlib import Path

import numpy as np

import slicewright
from slicewright.pipeline.frontend.zoo import NETWORKS  # in place of your own .onnx files

FOLDER = Path(__file__).resolve().parents[2] / "out" / "robot"
TARGETS = ",".join(f"cpu@{core}" for core in sorted(os.sched_getaffinity(0))[:2])
FRAMES, FRAME_SECONDS = 150, 1 / 30


def bundle(role: str, network: str) -> Path:
    if not (FOLDER / role).exists():
        print(f"Compiling the {role}")
        slicewright.compile(NETWORKS[network](), targets=TARGETS, output=FOLDER / role)
    return FOLDER / role


def main() -> None:
    bundles = [
        bundle("detector", "mobilenetv2"),
        bundle("classifier", "squeezenet"),
        bundle("mapper", "resnet18"),
    ]
    frame = np.empty((1, 3, 224, 224), np.float32)  # refilled for every frame, as a camera's buffer is
    camera = np.random.default_rng(0)
    missed, labels, maps = 0, [], 0

    with slicewright.Engine(targets=TARGETS) as engine:
        detector, classifier, mapper = map(engine.register, bundles)
        mapping = []
        start = time.monotonic()
        for number in range(FRAMES):
            time.sleep(max(start + number * FRAME_SECONDS - time.monotonic(), 0))
            camera.random(dtype=np.float32, out=frame)

            detection = detector.submit({"input": frame}, policy="deadline", deadline_ms=25)
            if number % 15 == 0:
                labels.append(classifier.submit({"input": frame}, policy="latency"))
            unfinished = [future for future in mapping if not future.done()]
            maps += len(mapping) - len(unfinished)
            mapping = unfinished
            while len(mapping) < 8:
                mapping.append(mapper.submit({"input": frame}, policy="background"))

            try:
                detection.result()
            except slicewright.DeadlineMissed:
                missed += 1
        for future in mapping:
            future.cancel()

    print(f"{FRAMES - missed} of {FRAMES} frames were detected within 25 ms.")
    print("Classes:", *(int(future.result()["output"].argmax()) for future in labels))
    print(f"{maps} background requests finished meanwhile.")


if __name__ == "__main__":
    main()
