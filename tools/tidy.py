"""Runs clang-tidy on each source of a build, but for those that have passed as they now are.

A pass is remembered as an empty file, named by a hash of all that decides the result: the source
and its headers, its flags, the checks and clang-tidy's version. Paths count from the checkout, so
every checkout shares the cache. Failures are not remembered.
"""

import argparse
import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

NOT_OURS = re.compile(r"/highway-[\d.]+/hwy/|/(embedded_\w+\.cpp$|nanobind/)")
UNUSED_SECONDS = 30 * 24 * 3600


@dataclass(frozen=True)
class Source:
    path: Path
    folder: Path
    compiler: str
    flags: list[str]

    def inputs(self) -> list[Path]:
        """The source and every header that it includes. Empty if one is missing."""
        command = [self.compiler, *self.flags, "-M", str(self.path)]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        if done.returncode != 0:
            return []
        _, *names = re.findall(r"(?:\\ |[^\s\\])+", done.stdout)
        return [self.folder / name.replace("\\ ", " ") for name in names]


def sources_of(build: Path) -> list[Source]:
    """A file that several targets compile appears once."""
    sources: dict[Path, Source] = {}
    for entry in json.loads((build / "compile_commands.json").read_text(encoding="utf-8")):
        if NOT_OURS.search(entry["file"]):
            continue
        compiler, *flags = shlex.split(entry["command"])
        for option in "-o", "-c":
            del flags[flags.index(option) : flags.index(option) + 2]
        path = Path(entry["file"])
        sources.setdefault(path, Source(path, Path(entry["directory"]), compiler, flags))
    return list(sources.values())


@functools.cache
def digest_of(path: Path, _modified: int) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


class Tidy:
    def __init__(self, program: str, root: Path, cache: Path) -> None:
        self.root = root
        self.cache = cache
        self.config = root / ".clang-tidy"
        # The compiler's own warnings are the build's business.
        self.command = [program, "--quiet", f"--config-file={self.config}", "--extra-arg=-w"]
        about = subprocess.check_output([program, "--version"], text=True)
        self.version = re.findall(r"version \S+", about)

    def mark_of(self, source: Source, inputs: list[Path]) -> Path:
        """The file that exists if these inputs have passed."""
        words = [*self.version, *self.command[1:], source.compiler, *source.flags]
        for path in self.config, *inputs:
            words += [str(path), digest_of(path, path.stat().st_mtime_ns)]
        # nanobind's headers are in the virtual environment.
        text = "\0".join(words).replace(sys.prefix + "/lib/", "").replace(str(self.root), "")
        return self.cache / hashlib.sha256(text.encode()).hexdigest()

    def check(self, source: Source) -> str:
        """Gives "cached", "passed" or "failed", and prints the reasons for a failure."""
        inputs = source.inputs()
        mark = self.mark_of(source, inputs)
        if inputs and mark.exists():
            mark.touch()
            return "cached"
        command = [*self.command, str(source.path), "--", *source.flags]
        done = subprocess.run(command, cwd=source.folder, capture_output=True, text=True)
        if done.returncode != 0:
            print(f"{source.path}:\n{done.stdout}{done.stderr}", flush=True)
            return "failed"
        # A file may have been edited while clang-tidy ran.
        if inputs and mark == self.mark_of(source, inputs):
            mark.touch()
        return "passed"


def forget_unused(cache: Path) -> None:
    for mark in cache.glob("[0-9a-f]" * 64):
        if mark.stat().st_mtime < time.time() - UNUSED_SECONDS:
            mark.unlink(missing_ok=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a build folder at the top of the checkout")
    parser.add_argument("--cache", type=Path, required=True, help="where passes are remembered")
    parser.add_argument("--clang-tidy", default="clang-tidy", help="the program")
    options = parser.parse_args()

    options.cache.mkdir(parents=True, exist_ok=True)
    tidy = Tidy(options.clang_tidy, options.build.absolute().parent, options.cache)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(tidy.check, sources_of(options.build)))
    forget_unused(options.cache)
    print(", ".join(f"{results.count(kind)} {kind}" for kind in ("cached", "passed", "failed")))
    return 1 if "failed" in results else 0


if __name__ == "__main__":
    sys.exit(main())
