"""CPU quotas, read from mock cgroup files."""

import pytest

from minigrad._kernels.cpu.runtime import quota


def cpus(folder, version, own, limits, top="/"):
    """The quota of a process in the group `own`, where the group `top` is mounted."""
    mount = folder / "control groups"
    for group, limit in limits.items():
        (place := mount / group).mkdir(parents=True, exist_ok=True)
        if version == 2:
            (place / "cpu.max").write_text(f"{limit or 'max'} 50000\n")
        else:
            (place / "cpu.cfs_quota_us").write_text(f"{limit or -1}\n")
            (place / "cpu.cfs_period_us").write_text("50000\n")
    system = "cgroup2 cgroup2 rw,nsdelegate" if version == 2 else "cgroup cgroup rw,cpu,cpuacct"
    escaped = str(mount).replace("\\", r"\134").replace(" ", r"\040")
    (folder / "mountinfo").write_text(
        f"20 1 8:1 / {folder} rw - ext4 /dev/sda1 rw\n"
        f"30 20 0:25 / {folder}/cpuset rw - cgroup cgroup rw,cpuset\n"
        f"31 20 0:26 {top} {escaped} rw,nosuid shared:4 - {system}\n"
    )
    (folder / "cgroup").write_text(
        f"0::{own}\n" if version == 2 else f"4:cpu,cpuacct:{own}\n3:cpuset:/\n0::/\n"
    )
    return quota.cpus(str(folder))


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("own", "limits", "top", "expected"),
    [
        ("/", {"": 200_000}, "/", 4),
        ("/", {"": 75_000}, "/", 2),
        ("/", {"": 5_000}, "/", 1),
        ("/", {"": None}, "/", None),
        ("/", {}, "/", None),
        ("/", {"": "nonsense"}, "/", None),
        ("/pod/app", {"pod": 100_000, "pod/app": None}, "/", 2),
        ("/pod/app", {"": 400_000, "pod": 100_000, "pod/app": 200_000}, "/", 2),
        ("/pod/a:b", {"pod": 400_000, "pod/a:b": 150_000, "pod/other": 50_000}, "/", 3),
        ("/docker/abc", {"": 150_000}, "/docker/abc", 3),
        ("/docker/abc/job", {"": 150_000, "job": 100_000}, "/docker/abc", 2),
        ("/docker/abcd", {"": 150_000}, "/docker/abc", None),
        ("/../outside", {"": 150_000}, "/", None),
    ],
)
def test_the_tightest_quota_counts(version, own, limits, top, expected, tmp_path):
    assert cpus(tmp_path, version, own, limits, top) == expected


def test_a_system_without_cgroups(tmp_path):
    assert quota.cpus(str(tmp_path)) is None
