"""What crashes and failing disks do to files, and a disk with little room."""

import resource
from contextlib import contextmanager

DAMAGES = ("truncated", "emptied", "zeroed", "flipped")


def damage(path, kind):
    content = bytearray(path.read_bytes())
    if kind == "flipped":
        content[len(content) // 3] ^= 1
    spoiled = {"truncated": content[: len(content) // 2], "emptied": b"", "zeroed": bytes(len(content))}
    path.write_bytes(spoiled.get(kind, content))


@contextmanager
def room_for(size):
    """No file may grow past `size` bytes."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
