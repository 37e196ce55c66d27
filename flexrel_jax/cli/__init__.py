"""The `flexrel` command: one file a subcommand. Each imports its library inside `run`, to keep `--help` quick."""
