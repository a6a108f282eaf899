"""YAML as people expect it: `5e-4` is a number, `010` is ten, `no` is a word, and no key comes twice."""

import re
from typing import Any, ClassVar

import yaml

from ncray.core.errors import InputError

_MOST_VALUES = 500_000
_DEEPEST = 30
_TAG = "tag:yaml.org,2002:"


class _Loader(yaml.CSafeLoader):
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]


for _kind, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?[0-9]{1,100}",
    "float": r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+)([eE][-+]?[0-9]+)?",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(_TAG + _kind, re.compile(f"(?:{_pattern})$"), None)
_Loader.add_constructor(_TAG + "int", lambda loader, node: int(loader.construct_scalar(node)))  # type: ignore[arg-type]


def parse(text: str, origin: str) -> Any:
    """Parse YAML text. `origin` names the text's source in error messages."""
    text = text.replace("\u00a0", " ")  # Text pasted from web pages has no-break spaces.
    try:
        _check_structure(text)
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        cause = ": ".join(filter(None, (error.context, error.problem)))
        hint = " (YAML is indented with spaces, never tabs)" if "cannot start any token" in cause else ""
        raise InputError(f"{origin}{line}: {cause}{hint}") from None
    except yaml.reader.ReaderError as error:
        raise InputError(f"{origin} is not text: {error.reason}, at position {error.position}") from None
    except (ValueError, KeyError, AttributeError) as error:  # A tag such as !!int has failed.
        raise InputError(f"{origin}: a value does not fit its tag: {error}") from None


class _Open:
    """A list or mapping that the parser is inside."""

    def __init__(self, anchor: str | None, is_mapping: bool) -> None:
        self.anchor, self.is_mapping = anchor, is_mapping
        self.size, self.children = 1, 0
        self.keys: set[str] = set()


def _check_structure(text: str) -> None:
    """Refuse repeated keys, and aliases or nesting that would exhaust memory, before building anything."""
    stack, sizes = [_Open(None, is_mapping=False)], dict[str | None, int]()
    for event in yaml.parse(text, _Loader):
        inside = stack[-1]
        if isinstance(event, yaml.CollectionStartEvent):
            if len(stack) > _DEEPEST:
                raise _problem(event, f"nested more than {_DEEPEST} levels deep")
            stack.append(_Open(event.anchor, isinstance(event, yaml.MappingStartEvent)))
            continue
        if isinstance(event, yaml.CollectionEndEvent):
            size = sizes[inside.anchor] = stack.pop().size
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in sizes:
                raise _problem(event, f"the alias *{event.anchor} comes before its anchor is complete")
            size = sizes[event.anchor]
        elif isinstance(event, yaml.ScalarEvent):
            size = sizes[event.anchor] = 1
            if inside.is_mapping and inside.children % 2 == 0:
                if event.value in inside.keys:
                    raise _problem(event, f"the key {event.value!r} is repeated")
                inside.keys.add(event.value)
        else:
            continue
        stack[-1].size += size
        stack[-1].children += 1
        if stack[-1].size > _MOST_VALUES:
            raise _problem(event, f"too large: with its aliases expanded, over {_MOST_VALUES:,} values")


def _problem(event: Any, text: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=text, problem_mark=event.start_mark)
