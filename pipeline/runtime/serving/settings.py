"""What `slicewright serve` was asked for. On a cluster each replica is sent a copy."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from slicewright.targets.errors import SlicewrightError


@dataclass(frozen=True)
class ServerSettings:
    bundles: dict[str, Path]  # by the name that clients use
    targets: str | None = None  # by default those of the bundles that this machine has
    platform: Path | None = None
    max_pending: int = 256
    max_body_bytes: int = 64 << 20
    drain_seconds: int = 30
    batchable: frozenset[str] = frozenset()
    max_batch: int = 32


def named_bundles(arguments: Sequence[str]) -> dict[str, Path]:
    """From NAME=BUNDLE, or from BUNDLE alone, which is named after its folder."""
    bundles: dict[str, Path] = {}
    for argument in arguments:
        name, equals, path = argument.partition("=")
        if not equals or "/" in name:
            name, path = Path(argument).resolve().name, argument
        name = name.strip()
        if not re.fullmatch(r"\w[\w.-]*", name) or not path.strip():
            raise SlicewrightError(
                f"{argument!r} is not NAME=BUNDLE. A name has letters, digits, '_', '.' and '-'."
            )
        if name in bundles:
            raise SlicewrightError(f"Two models are called {name!r}. Name each, as in NAME=BUNDLE.")
        bundles[name] = Path(path.strip()).expanduser().absolute()
    return bundles


def url(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
