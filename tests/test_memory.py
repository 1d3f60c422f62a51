"""The memory check, on mock cgroup file systems."""

from types import SimpleNamespace

import pytest

from l2lab import memory

MACHINE_BYTES = 10**6
V1_UNLIMITED = 9223372036854771712


@pytest.fixture(params=[1, 2], ids=["v1", "v2"])
def get_available(request, tmp_path, monkeypatch):
    """Return a function of the process's cgroup and {cgroup: (limit or None, used bytes)}."""
    monkeypatch.setattr(memory.psutil, "virtual_memory", lambda: SimpleNamespace(available=MACHINE_BYTES))
    root, limit_name, usage_key, unlimited, membership = {
        1: (
            tmp_path / "memory",
            "memory.limit_in_bytes",
            "total_rss",
            V1_UNLIMITED,
            "5:cpu:/x\n4:memory:{}\n0::/\n",
        ),
        2: (tmp_path, "memory.max", "anon", "max", "0::{}\n"),
    }[request.param]

    def get(own_cgroup, cgroups):
        for path, (limit, used) in cgroups.items():
            (directory := root / path.lstrip("/")).mkdir(parents=True, exist_ok=True)
            (directory / limit_name).write_text(f"{limit or unlimited}\n")
            (directory / "memory.stat").write_text(f"file 50\n{usage_key} {used}\n")
        if own_cgroup:
            (tmp_path / "membership").write_text(membership.format(own_cgroup))
        return memory.get_available_memory(tmp_path, membership_file=tmp_path / "membership")

    return get


@pytest.mark.parametrize(
    ("own_cgroup", "cgroups", "expected"),
    [
        pytest.param("/", {"/": (1000, 300)}, 700, id="namespace root"),
        pytest.param("/a/b", {"/a/b": (1000, 300)}, 700, id="own limit"),
        pytest.param("/a/b/c", {"/a": (1000, 400), "/a/b/c": (None, 100)}, 600, id="ancestor limit"),
        pytest.param("/a/b", {"/a": (2000, 1900), "/a/b": (1000, 100)}, 100, id="ancestor nearly full"),
        pytest.param("/a:b/c", {"/a:b": (1000, 300)}, 700, id="colon in path"),
        pytest.param("/a/b", {"/a/c": (1000, 300), "/a/b": (None, 1)}, MACHINE_BYTES, id="sibling limit"),
        pytest.param("/docker/id", {"/": (1000, 300)}, 700, id="own cgroup mounted as root"),
        pytest.param("/a", {"/a": (10**9, 0)}, MACHINE_BYTES, id="limit above machine memory"),
        pytest.param("/a", {"/a": (1000, 1200)}, 0, id="usage above limit"),
        pytest.param(None, {}, MACHINE_BYTES, id="no cgroups"),
    ],
)
def test_available_memory_is_the_minimum_over_ancestors(get_available, own_cgroup, cgroups, expected):
    assert get_available(own_cgroup, cgroups) == expected


def test_reads_v1_limit_of_an_unmounted_ancestor(tmp_path):
    (directory := tmp_path / "memory").mkdir()
    (directory / "memory.limit_in_bytes").write_text(f"{V1_UNLIMITED}\n")
    (directory / "memory.stat").write_text("hierarchical_memory_limit 1000\ntotal_rss 300\n")
    assert memory.get_available_memory(tmp_path, membership_file=tmp_path / "absent") == 700


def test_error_names_both_sizes_and_the_advice(monkeypatch):
    monkeypatch.setattr(memory, "get_available_memory", lambda: 2 * 10**9)
    memory.check_memory(2e9, "use fewer units")
    with pytest.raises(ValueError, match=r"3\.0 GB of memory and 2\.0 GB is free: use fewer units"):
        memory.check_memory(3e9, "use fewer units")
