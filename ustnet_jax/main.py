"""The `ustnet` command. `python -m ustnet_jax.main --config=...` is `ustnet train --config=...`."""

import sys
from collections.abc import Sequence

from ustnet_jax.cli.parser import parse_arguments
from ustnet_jax.errors import handle_cli_errors


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command. `arguments` defaults to `sys.argv[1:]`. A failure raises `SystemExit`."""
    with handle_cli_errors():
        options = parse_arguments(list(sys.argv[1:] if arguments is None else arguments))
        if options.extension:
            from ustnet_jax.config import load_extension

            load_extension(options.extension)
        options.run_command(options)


if __name__ == "__main__":
    main()
