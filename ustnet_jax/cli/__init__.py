"""The subcommands. Each imports JAX and the library only when it runs, so that `--help` is fast."""
