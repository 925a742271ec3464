"""The same as `kdbench run`."""

import sys

from kdbench.cli import main

if __name__ == "__main__":
    sys.exit(main(["run", *sys.argv[1:]]))
