"""Turns a dataclass of options into an absl command, so that a flag's name, default and help stand once."""

import csv
import dataclasses
import io
import sys
import types
import typing
from collections.abc import Callable, Collection
from typing import Any, Literal, NoReturn, TypeVar

from absl import app, flags, logging

from tfrecords_builder.errors import InputError

Options = TypeVar("Options")

_DEFINERS: dict[type, Callable[..., Any]] = {
    str: flags.DEFINE_string,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    bool: flags.DEFINE_bool,
    tuple: flags.DEFINE_list,
}


def option(default: Any, help: str) -> Any:
    """A dataclass field that is also a flag: a str, int, float, bool, Literal or tuple, or one of them or None."""
    return dataclasses.field(default=default, metadata={"help": help})


def _flag_fields(options: Any) -> list[dataclasses.Field[Any]]:
    return [field for field in dataclasses.fields(options) if "help" in field.metadata]


def _without_none(hint: Any) -> Any:
    return typing.get_args(hint)[0] if typing.get_origin(hint) in (typing.Union, types.UnionType) else hint


def define_flags(options_class: type, skip: Collection[str] = (), listed: bool = True) -> None:
    """Defines a flag for each `option` of the class. Unless `listed`, only --helpfull shows them."""
    module = sys.argv[0] if listed else options_class.__module__
    hints = typing.get_type_hints(options_class)
    for field in _flag_fields(options_class):
        if field.name in skip:
            continue
        hint, help_text = _without_none(hints[field.name]), field.metadata["help"]
        kind = typing.get_origin(hint) or hint
        default: Any = list(field.default) if isinstance(field.default, tuple) else field.default
        if kind is Literal:
            flags.DEFINE_enum(field.name, default, typing.get_args(hint), help_text, module_name=module)
        else:
            _DEFINERS[kind](field.name, default, help_text, module_name=module)


def from_flags(options_class: type[Options], skip: Collection[str] = (), **given: Any) -> Options:
    """The options as the parsed flags set them. Those in `skip` keep their defaults."""
    hints = typing.get_type_hints(options_class)
    for field in _flag_fields(options_class):
        if field.name in skip or field.name in given:
            continue
        value = flags.FLAGS[field.name].value
        if isinstance(value, list):
            if sum(argument.partition("=")[0] == f"--{field.name}" for argument in sys.argv) > 1:
                raise InputError(f"--{field.name} is given twice. Give it once, with commas between its values.")
            item_type = typing.get_args(_without_none(hints[field.name]))[0]
            try:
                value = tuple(map(item_type, value))
            except ValueError:
                raise InputError(f"--{field.name}={','.join(value)} must be a list of numbers.") from None
        given[field.name] = value
    return options_class(**given)


def as_flags(options: Any, skip: Collection[str] = ()) -> list[str]:
    """The lines of a flag file that sets these options."""
    lines = []
    for field in _flag_fields(options):
        value = getattr(options, field.name)
        if field.name in skip or value in (None, ()):
            continue
        if isinstance(value, tuple):
            row = io.StringIO()
            csv.writer(row, lineterminator="").writerow(value)
            value = row.getvalue()
        lines.append(f"--{field.name}={value}")
    return lines


def _help() -> str:
    """The command's docstring and a line for each flag, where absl would take three."""
    rows = []
    for flag in flags.FLAGS.get_flags_for_module(sys.argv[0]):
        default = ",".join(map(str, flag.default)) if isinstance(flag.default, list) else flag.default
        value = "" if flag.boolean else f"={'' if default is None else default}"
        usage = f"--{'[no]' * (default is True)}{flag.name}{value}"
        rows.append(f"  {usage:<29} {flag.help}")
    return "\n".join([sys.modules["__main__"].__doc__ or "", *rows])


def run_command(main: Callable[[], None]) -> NoReturn:
    """Parses the flags and runs `main`. What a user can fix ends in one message, without a traceback."""

    def guarded(arguments: list[str]) -> None:
        if not flags.FLAGS["verbosity"].present:
            logging.set_verbosity(logging.WARNING)  # absl would show every library's notices
        try:
            if len(arguments) > 1:
                raise InputError(f"{arguments[1]!r} is not a flag. Write flags as --name=value; --help lists them.")
            main()
        except (InputError, OSError) as error:
            sys.exit(f"Error: {error}")
        except KeyboardInterrupt:
            print("Interrupted.", file=sys.stderr)
            sys.exit(130)

    if {"--help", "-h"}.intersection(sys.argv):
        print(_help())
        sys.exit()
    app.run(guarded)
