"""The same as `ncray run`."""

import sys

from ncray.cli import main

if __name__ == "__main__":
    main(["run", *sys.argv[1:]])
