"""Reject a job that would not fit in memory."""

import contextlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

MIN_CHECKED_BYTES = 1e8  # smaller jobs skip the check, which reads several files
# By cgroup version: the controller's directory, its limit file, and the key of the anonymous memory in
# memory.stat. The page cache is not counted as used, since the kernel reclaims it.
CGROUP_LAYOUTS = [("", "memory.max", "anon"), ("memory", "memory.limit_in_bytes", "total_rss")]


def _read_cgroup_paths(membership_file: Path) -> dict[str, PurePosixPath]:
    """Return this process's cgroup by controller. The controller of cgroup v2 is the empty string."""
    paths: dict[str, PurePosixPath] = {}
    with contextlib.suppress(OSError, ValueError):  # not Linux
        for line in membership_file.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            paths |= dict.fromkeys(controllers.split(","), PurePosixPath(path.lstrip("/")))
    return paths


def _read_remaining_bytes(directory: Path, limit_name: str, usage_key: str) -> Iterator[int]:
    """Yield limit minus usage for each limit of the cgroup at `directory`."""
    with contextlib.suppress(OSError, ValueError, KeyError):  # no such cgroup, or its limit is "max"
        statistics = dict(map(str.split, (directory / "memory.stat").read_text().splitlines()))
        used_bytes = int(statistics[usage_key])
        if "hierarchical_memory_limit" in statistics:  # v1 also reports ancestors that are not mounted
            yield int(statistics["hierarchical_memory_limit"]) - used_bytes
        yield int((directory / limit_name).read_text()) - used_bytes


def get_available_memory(
    group: Path = Path("/sys/fs/cgroup"), *, membership_file: Path = Path("/proc/self/cgroup")
) -> int:
    """Return the bytes available under the machine's memory and every limit of our cgroup and its ancestors.

    `group` is the mount point of the cgroup file system.
    """
    available_bytes = [psutil.virtual_memory().available]
    cgroup_paths = _read_cgroup_paths(membership_file)
    for controller, limit_name, usage_key in CGROUP_LAYOUTS:
        # A container may mount its own cgroup as the root, and the walk always ends at the root.
        path = cgroup_paths.get(controller, PurePosixPath())
        for ancestor in path, *path.parents:
            available_bytes += _read_remaining_bytes(group / controller / ancestor, limit_name, usage_key)
    return max(0, min(available_bytes))


def check_memory(needed: float, advice: str) -> None:
    """Raise a ValueError that ends with `advice` if `needed` bytes exceed the available memory."""
    if needed > MIN_CHECKED_BYTES and needed > (available := get_available_memory()):
        raise ValueError(
            f"this job needs about {needed / 1e9:,.1f} GB of memory and {available / 1e9:,.1f} GB is free: {advice}"
        )
