"""Starts the `tenslet` command, which is a C++ program inside the package."""

import os
import signal
import sys
from pathlib import Path

from tenslet import _nvrtc


def main() -> None:
    program = Path(__file__).with_name("bin") / "tenslet"
    if not program.is_file():
        sys.exit("tenslet: this package was built without the command")
    # The program finds NVIDIA's wheels as this package does, after whatever the user has named.
    _nvrtc.find_nccl()
    if folders := [str(library.parent) for library in _nvrtc.compilers()]:
        paths = filter(None, [os.environ.get("LD_LIBRARY_PATH"), *folders])
        os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(paths)
    # Python ignores these, and the program would inherit that.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    os.execv(program, ["tenslet", *sys.argv[1:]])


if __name__ == "__main__":
    main()
