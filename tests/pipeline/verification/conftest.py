import pytest

import slicewright
from slicewright.pipeline.bundle.manifest import read_manifest


@pytest.fixture
def build(tmp_path):
    def compile_model(model, **options):
        bundle = slicewright.compile(model, output=tmp_path / "out", **options)
        return slicewright.load(bundle), read_manifest(bundle).variants[0]

    return compile_model
