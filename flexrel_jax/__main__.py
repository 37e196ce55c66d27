"""`python -m flexrel_jax` is the `flexrel` command."""

import sys

from flexrel_jax.cli.main import main

sys.exit(main())
