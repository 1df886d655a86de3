"""The command line and the tray app. Each command imports its libraries when it runs, so that `--help` is fast."""
