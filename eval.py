"""The same as `flexrel eval`."""

import sys

from flexrel_jax.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["eval", *sys.argv[1:]]))
