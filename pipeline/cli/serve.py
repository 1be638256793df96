"""`slicewright serve`"""

import re
from pathlib import Path
from typing import Annotated

import typer

from slicewright.pipeline.runtime.serving.settings import ServerSettings, named_bundles
from slicewright.targets.errors import SlicewrightError


def command(
    models: Annotated[
        list[str], typer.Argument(metavar="NAME=BUNDLE...", help="The bundles, and their names for clients.")
    ],
    host: Annotated[
        str, typer.Option(help="The address to listen at. There is no authentication.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    targets: Annotated[
        str | None, typer.Option(help="The processors to use. By default, the bundles' own that are here.")
    ] = None,
    platform: Annotated[Path | None, typer.Option(help="A platform file.")] = None,
    max_pending: Annotated[
        int, typer.Option(min=1, help="Unfinished requests for each policy. One more gets 429.")
    ] = ServerSettings.max_pending,
    max_body_mb: Annotated[
        float, typer.Option(min=0.001, max=4096, help="The largest request, in MiB. A larger one gets 413.")
    ] = ServerSettings.max_body_bytes >> 20,
    drain_seconds: Annotated[
        int, typer.Option(min=1, help="How long to wait for unfinished requests after SIGTERM.")
    ] = ServerSettings.drain_seconds,
    batchable: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="Merge this model's waiting requests along the first axis. Repeatable."
        ),
    ] = None,
    max_batch: Annotated[
        int, typer.Option(min=1, help="The most rows that are merged.")
    ] = ServerSettings.max_batch,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Ray cluster: HOST:PORT, or auto.")
    ] = None,
    replicas: Annotated[
        str | None, typer.Option(metavar="N|LOW:HIGH", help="With --ray. By default, one on each node.")
    ] = None,
) -> None:
    """Serve bundles over HTTP, with the Open Inference Protocol (KServe v2)."""
    settings = ServerSettings(
        named_bundles(models),
        targets,
        platform and platform.absolute(),
        max_pending,
        int(max_body_mb * (1 << 20)),
        drain_seconds,
        frozenset(name.strip() for names in batchable or () for name in names.split(",")),
        max_batch,
    )
    for name in sorted(settings.batchable - settings.bundles.keys()):
        raise SlicewrightError(
            f"--batchable names {name!r}, but the models are {', '.join(settings.bundles)}."
        )
    if ray is None:
        if replicas:
            raise SlicewrightError("--replicas needs --ray.")
        from slicewright.pipeline.runtime.serving import single

        single.serve(settings, host, port)
        return
    if port == 0:
        raise SlicewrightError("With --ray, name a --port other than 0.")
    counts = _replica_counts(replicas) if replicas else None
    from slicewright.pipeline.runtime.serving import cluster

    cluster.serve(settings, host, port, ray, counts)


def _replica_counts(text: str) -> range:
    found = re.fullmatch(r"\s*([1-9]\d{0,5})\s*(?::\s*(\d{1,6})\s*)?", text)
    if counts := found and range(int(found[1]), int(found[2] or found[1]) + 1):
        return counts
    raise SlicewrightError(f"--replicas is a number such as 2, or a range such as 1:8, not {text!r}.")
