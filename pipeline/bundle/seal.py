"""Finishes a bundle's folder."""

from collections.abc import Sequence
from pathlib import Path

from slicewright.pipeline.bundle.integrity import describe_file
from slicewright.pipeline.bundle.manifest import UNLISTED, Manifest, Variant, write_manifest
from slicewright.pipeline.bundle.model_record import ModelRecord
from slicewright.targets.processor import Processor


def seal(
    folder: Path,
    name: str,
    model: ModelRecord,
    processors: Sequence[Processor],
    variants: Sequence[Variant],
    runtime: Sequence[str],
) -> None:
    """Write the manifest, and delete the files that are not the `runtime`'s and that no variant uses."""
    files = {file for variant in variants for file in _files(variant)}.union(runtime)
    for path in folder.iterdir():
        if path.name not in files and not UNLISTED.fullmatch(path.name):
            path.unlink()
    manifest = Manifest(
        name=name,
        model=model,
        processors=list(dict.fromkeys(processors)),
        variants=list(variants),
        files={file: describe_file(folder / file) for file in sorted(files)},
    )
    write_manifest(folder, manifest)


def _files(variant: Variant) -> list[str]:
    return [*variant.constants.values(), *(name for kind in variant.programs.values() for name in kind.files)]
