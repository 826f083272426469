"""The `fastrec` command."""

from __future__ import annotations

import warnings
from typing import Any

import click

from fastrec import __version__
from fastrec._base.errors import DataWarning, Error
from fastrec._base.text import printable
from fastrec._cli import bench, cat, copy, look, maintain


class _Refusal(click.ClickException):
    exit_code = 2  # As for a bad option. 1 means damage.


class _Group(click.Group):
    """Shows a user's mistake as a message, not as a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        with warnings.catch_warnings():
            warnings.simplefilter("default", DataWarning)
            warnings.showwarning = lambda message, *_, **__: click.echo(
                f"Warning: {message}", err=True
            )
            try:
                return super().invoke(ctx)
            except BrokenPipeError:
                raise  # As in `fastrec head | less`; click ends quietly.
            except Error as error:
                raise click.ClickException(str(error)) from None
            except OSError as error:
                where = f"{error.filename}: " if error.filename else ""
                raise _Refusal(printable(f"{where}{error.strerror or error}")) from None
            except (ValueError, ImportError, MemoryError) as error:
                raise _Refusal(str(error)) from None


@click.group(cls=_Group, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="fastrec")
def main() -> None:
    """Look into, check and time TFRecord files.

    FILES are paths, globs, folders, name@N or URLs. For cat, head, count, inspect and verify,
    - is standard input.
    """


for _command in (
    look.inspect,
    look.head,
    cat.cat,
    look.count,
    maintain.verify,
    maintain.repair,
    maintain.index,
    copy.copy,
    bench.bench,
):
    main.add_command(_command)
