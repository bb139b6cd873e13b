"""Runs a script, or with -m a module, in which `import onnxruntime` gives axlane's."""

import argparse
import os
import runpy
import sys

from . import install


def main() -> None:
    parser = argparse.ArgumentParser("python -m axlane.onnxruntime", description=__doc__)
    parser.add_argument("-m", action="store_true", help="the first argument names a module")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="SCRIPT [ARGUMENT ...]")
    options = parser.parse_args()
    if not options.command or not (options.m or os.path.exists(options.command[0])):
        parser.error("expected the path of a script, or -m and a module")
    install()
    sys.argv = options.command
    if options.m:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        sys.path[: not sys.flags.safe_path] = [os.path.dirname(os.path.realpath(sys.argv[0]))]
        runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
