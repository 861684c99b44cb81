"""Import beside cp and mksquashfs, export beside tar, and the memory of both as the files grow."""

import argparse
import json
import os
import random
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import median

from report import Report, count, markdown_table, mebibytes, verdict
from system import (
    COMMAND_SECONDS,
    BenchError,
    PeakMemory,
    check_caches_can_be_dropped,
    drop_caches,
    ends_within,
    run,
)
from workload import PER_DIRECTORY, run_phase

LEVEL = 3
COLD_IMPORT = "import, cold"
EXPORT = "export to tar, cold"
PEER_SECONDS = 15  # a peer that has taken this long in all is not run again
REMOVERS = 16  # each mostly waits for the disk
MEMORY_FILES = (100_000, 1_000_000)
MEMORY_FILE_SIZE = 1024  # enough for the smaller tree to fill the block cache
TMPFS = Path("/dev/shm")
FLAT_GROWTH = 1.5  # for ten times the files

Command = list[object]


@dataclass(frozen=True)
class Contest:
    """Each command is given a new path to write to."""

    task: str
    ours: Callable[[Path], Command]
    peers: Mapping[str, tuple[Callable[[Path], Command], float]]  # and the factor to beat each by
    is_cold: bool


@dataclass(frozen=True)
class Timing:
    seconds: float  # until all that the command wrote is on the disk
    disk_bytes_read: int


def disk_bytes_read() -> int:
    return 512 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_inblock


def timed(command: Command, source: Path, disk: Path, is_cold: bool) -> Timing:
    if is_cold:
        drop_caches()
    else:
        run("tar", "-C", source, "-cf", "/dev/zero", ".")  # for /dev/null it would read nothing
        run("sync", "-f", disk)
    read_before, started = disk_bytes_read(), time.monotonic()
    run(*command, output=subprocess.DEVNULL)
    run("sync", "-f", disk)
    return Timing(time.monotonic() - started, disk_bytes_read() - read_before)


def contests(balefs: Path, source: Path, store: Path) -> list[Contest]:
    def bring_in(to: Path) -> Command:
        return [balefs, "import", source, to, "--level", LEVEL]

    def squash(to: Path) -> Command:
        options = ["-comp", "zstd", "-Xcompression-level", LEVEL, "-quiet", "-no-progress"]
        return ["mksquashfs", source, to, *options]

    def copy(to: Path) -> Command:
        return ["cp", "-a", source, to]

    def take_out(to: Path) -> Command:
        return [balefs, "export", store, to, "--format", "tar"]

    def tar(to: Path) -> Command:
        return ["tar", "-C", source, "-cf", to, "."]

    importers = {"cp -a": (copy, 3.0), "mksquashfs": (squash, 1.0)}
    return [
        Contest("import, source cached", bring_in, importers, is_cold=False),
        Contest(COLD_IMPORT, bring_in, importers, is_cold=True),
        Contest(EXPORT, take_out, {"tar c": (tar, 5.0)}, is_cold=True),
    ]


def output_of(home: Path, task: str, name: str, turn: int) -> Path:
    return home / f"{task}, {name} {turn}"


def check_count(files: int, *command: object) -> None:
    found = json.loads(run(*command, "--json"))["files"]
    if found != files:
        raise BenchError(f"balefs {command[1]} counted {found} files, and there are {files}")


def check_tar(home: Path, source: Path) -> None:
    """It was exported from an import, so this checks both: names, bytes, modes and times."""
    ours, theirs = (output_of(home, EXPORT, name, 0) for name in ("balefs", "tar c"))
    names = [
        {os.path.normpath(name) for name in run("tar", "-tf", tar).splitlines()}
        for tar in (ours, theirs)
    ]
    if names[0] != names[1]:
        raise BenchError(f"the exported tar differs in {len(names[0] ^ names[1])} names")
    run("tar", "-C", source, "--compare", "-f", ours)


def remove_copies(home: Path) -> None:
    with ThreadPoolExecutor(REMOVERS) as removers:
        list(removers.map(lambda path: run("rm", "-rf", path), list(home.glob("*/hr=*"))))


def time_contest(contest: Contest, runs: int, source: Path, home: Path) -> dict[str, list[Timing]]:
    commands = {"balefs": contest.ours} | {name: peer[0] for name, peer in contest.peers.items()}
    timings: dict[str, list[Timing]] = {name: [] for name in commands}
    for turn in range(runs):
        for name, command in commands.items():
            if name == "balefs" or sum(done.seconds for done in timings[name]) < PEER_SECONDS:
                words = command(output_of(home, contest.task, name, turn))
                timings[name].append(timed(words, source, home, contest.is_cold))
    return timings


def seconds(timings: list[Timing]) -> float:
    return median(timing.seconds for timing in timings)


def describe(timings: list[Timing]) -> str:
    read = mebibytes(max(timing.disk_bytes_read for timing in timings))
    return f"{seconds(timings):.1f} s ({len(timings)}; {read})"


def measure_speed(options: argparse.Namespace, scratch: Path) -> Report:
    """$BULK_SOURCE names a tree to use in place of a new one."""
    check_caches_can_be_dropped("leave this part out")
    home = scratch / "bulk"
    home.mkdir()
    balefs, source = options.build / "balefs", home / "source"
    if given := os.environ.get("BULK_SOURCE"):
        source = Path(given).resolve()
    else:
        run_phase(options.build, source, "create", files=options.files, workers=2)
    files = len(set(run("find", source, "!", "-type", "d", "-printf", r"%D:%i\n").split()))
    lines = [["Task", "balefs", "Peer", "Its time", "Times faster", "Target"]]
    figures = {}
    for contest in contests(balefs, source, output_of(home, COLD_IMPORT, "balefs", 0)):
        timings = time_contest(contest, options.runs, source, home)
        figures[contest.task] = {name: list(map(asdict, done)) for name, done in timings.items()}
        for name, (_, target) in contest.peers.items():
            factor = seconds(timings[name]) / seconds(timings["balefs"])
            times = [describe(timings["balefs"]), name, describe(timings[name]), f"{factor:.1f}"]
            lines.append([contest.task, *times, f"{target:g}: {verdict(factor >= target)}"])
    check_tar(home, source)
    for store in home.glob("*/superblock"):
        check_count(files, balefs, "status", store.parent)
    remove_copies(home)
    heading = f"{count(files)} files, sync included: median (runs; most read from the disk)."
    return Report(f"{heading}\n\n{markdown_table(lines)}", figures)


def peak_memory(*command: object) -> int:
    memory = PeakMemory()
    words = [str(word) for word in command]
    with (
        subprocess.Popen(words, stdout=subprocess.DEVNULL) as process,
        memory.watching(process.pid),
    ):
        if not ends_within(process.pid, COMMAND_SECONDS):
            process.kill()
    if process.returncode:
        raise BenchError(f"balefs {command[1]} ended with status {process.returncode}")
    return memory.own


def grow_tree(root: Path, numbers: range) -> None:
    """No two files are equal, so that none is shared."""
    text = random.Random(0).randbytes(MEMORY_FILE_SIZE).hex().encode()
    for number in numbers:
        directory = f"{root}/{number // PER_DIRECTORY:05}"
        if number % PER_DIRECTORY == 0:
            os.mkdir(directory)
        file = os.open(f"{directory}/part-{number:08}.txt", os.O_WRONLY | os.O_CREAT, 0o644)
        os.write(file, (b"%d\n%b" % (number, text))[:MEMORY_FILE_SIZE])
        os.close(file)


def measure_peaks(balefs: Path, source: Path, home: Path, files: int) -> dict[str, int]:
    store, har, again = (home / f"{files}.{name}" for name in ("store", "har", "again"))
    commands: dict[str, Command] = {
        "import of a directory": ["import", source, store],
        "export to tar": ["export", store, "-"],
        "export to HAR": ["export", store, har],
        "import of that HAR": ["import", har, again],
    }
    peaks = {}
    for task, command in commands.items():
        peaks[task] = peak_memory(balefs, *command)
        print(f"{task}, {count(files)} files: {mebibytes(peaks[task])}", file=sys.stderr)
    check_count(files, balefs, "status", again)
    return peaks


def measure_memory(options: argparse.Namespace, scratch: Path) -> Report:
    """Unmounted, so that one process holds all that a command needs. The source is on a tmpfs, for
    speed. The store is not, or its mapped metadata would count as the process's own."""
    needed = max(MEMORY_FILES) * resource.getpagesize()
    if shutil.disk_usage(TMPFS).free < needed:
        raise BenchError(f"the source needs {mebibytes(needed)} in {TMPFS}")
    home = scratch / "bulk-memory"
    home.mkdir()
    peaks: dict[str, list[int]] = {}
    with tempfile.TemporaryDirectory(prefix="balefs-bench.", dir=TMPFS) as name:
        source = Path(name)
        for made, files in zip((0, *MEMORY_FILES), MEMORY_FILES, strict=False):
            grow_tree(source, range(made, files))
            for task, peak in measure_peaks(options.build / "balefs", source, home, files).items():
                peaks.setdefault(task, []).append(peak)
    lines = [["Peak memory", *(f"{count(files)} files" for files in MEMORY_FILES), "Flat"]]
    for task, (few, many) in peaks.items():
        lines.append([task, mebibytes(few), mebibytes(many), verdict(many <= FLAT_GROWTH * few)])
    return Report(markdown_table(lines), peaks)
