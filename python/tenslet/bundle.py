"""Saves the CUDA kernels that a job uses: `tenslet bundle`, for where only the package is."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tenslet._core import recording_environment, save_kernel_bundle
from tenslet.errors import ArgumentError, Error


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tenslet.bundle", description=__doc__)
    parser.add_argument("--arch", required=True, metavar="LIST", help="such as sm_80,sm_90")
    parser.add_argument("-o", "--out", required=True, type=Path, metavar="FILE")
    parser.add_argument("job", nargs="+", metavar="PROGRAM", help="and its arguments, after --")
    options = parser.parse_args()
    if options.out.is_dir() or not os.access(options.out.parent, os.W_OK):
        sys.exit(f"tenslet: cannot write {options.out}")

    with tempfile.TemporaryDirectory(prefix="tenslet-bundle-") as folder:
        try:
            names = [name.strip() for name in options.arch.split(",")]
            variables = recording_environment(folder, names)
            if status := subprocess.run(options.job, env=os.environ | variables).returncode:
                sys.exit(f"tenslet: the job ended with status {status}, so no bundle was written")
            kernels = save_kernel_bundle(folder, options.out)
        except ArgumentError as error:
            parser.error(str(error))
        except (Error, OSError) as error:
            sys.exit(f"tenslet: {error}")
    print(f"Wrote {options.out}.")
    for name, count in kernels.items():
        print(f"  {name}: {count} kernels")


if __name__ == "__main__":
    main()
