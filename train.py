"""The same as `flexrel train`."""

import sys

from flexrel_jax.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
