"""The `ql-tracker` command: a module for each subcommand."""
