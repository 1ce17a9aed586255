"""The disks that benchmarks run on, and what each can do by itself."""

import contextlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from bench.measure import BLOCK_SIZE
from devtools.host import ROOT, DevError, need_packages, run, scratch

SLOW_DISK = ROOT / "bench" / "slow-disk" / "slow-disk"


@dataclass(frozen=True)
class Disk:
    name: str
    folder: Path
    is_slow: bool = False


@dataclass(frozen=True)
class DeviceReads:
    requests: int
    blocks: int


class NoSlowDiskError(DevError):
    pass


@contextlib.contextmanager
def local_disk() -> Iterator[Disk]:
    yield Disk("local disk", scratch())


@contextlib.contextmanager
def slow_disk(mb_per_second: int = 0, reads_per_second: int = 0) -> Iterator[Disk]:
    """A file system on which every read takes 1 ms, as on a cloud volume. 0 means no cap."""
    if os.geteuid() != 0 or not all(map(os.path.exists, ("/dev/fuse", "/dev/loop-control"))):
        raise NoSlowDiskError("the 1 ms disk needs root, FUSE and loop devices")
    need_packages("libfuse3-dev", "fuse3", "pkg-config", "e2fsprogs", "mount")

    home = Path(tempfile.mkdtemp(prefix="slow-disk-", dir=scratch()))
    home.chmod(0o755)
    try:
        try:
            run([SLOW_DISK, "up", home, "1000", str(mb_per_second), str(reads_per_second)])
        except DevError as error:
            raise NoSlowDiskError(f"could not make the 1 ms disk: {error}") from error
        cap = f" with a cap of {reads_per_second:,} reads a second" if reads_per_second else ""
        yield Disk(f"1 ms disk{cap}", home / "mnt", is_slow=True)
    finally:
        run([SLOW_DISK, "down", home])
        shutil.rmtree(home)


def device_reads(folder: Path) -> DeviceReads:
    """What the block device under a folder has supplied so far. Zeros if there is none."""
    device = folder.stat().st_dev
    stat = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/stat")
    if not stat.exists():
        return DeviceReads(0, 0)
    requests, _, sectors = map(int, stat.read_text().split()[:3])
    return DeviceReads(requests, sectors * 512 // BLOCK_SIZE)


def device_limits(disk: Disk) -> str:
    """Asks fio what no database could beat."""
    need_packages("fio")

    def measure(file: str, pattern: str, size: str, depth: int) -> float:
        job = [f"--filename={file}", f"--rw={pattern}", f"--bs={size}", f"--iodepth={depth}"]
        fixed = ["--size=256m", "--direct=1", "--ioengine=libaio", "--runtime=2", "--time_based"]
        report = json.loads(run(["fio", "--name=limit", "--output-format=json", *job, *fixed]))
        return float(report["jobs"][0]["read"]["iops"])

    with tempfile.TemporaryDirectory(dir=disk.folder) as folder:
        # fio takes a colon to separate file names.
        file = f"{folder}/fio".replace(":", "\\:")
        single = measure(file, "randread", "8k", 1)
        deep = measure(file, "randread", "8k", 64)
        large = measure(file, "read", "128k", 8)
    return (
        f"On the {disk.name}, fio takes {1e6 / single:,.0f} µs for one 8 kB read, makes "
        f"{deep / single:.1f} times as many at depth 64, and reads {large / 8:,.0f} MB/s in order."
    )
