"""The subcommands of `vcam`. Each imports its libraries when it runs, so that `--help` is fast."""
