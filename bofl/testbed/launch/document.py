"""YAML as plain data that knows where each key came from, so that errors can name the line."""

import copy
import re
from pathlib import Path
from typing import Any

import yaml

from bofl.testbed.errors import TestbedError

LARGEST_BYTES, MOST_VALUES, DEEPEST = 2**18, 20_000, 12
FREE_KEYS = ("config", "env", "node_config")  # the keys inside these are the user's, and stay as they are spelt
DOTTED_KEYS = ("sweep", "baseline")  # the keys inside these name other keys, such as config.local-epochs
Place = tuple[str | int, ...]  # the keys and indices that lead to a value, such as ("boards", 0, "count")


class _Loader(yaml.SafeLoader):
    """With YAML 1.2's scalars: 1e-3 is a number, while no, 010, 1:30 and a date are not what 1.1 makes of them."""

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012


for _tag, _pattern in {
    "null": "~|null|",
    "bool": "true|false",
    "int": "[-+]?(0|[1-9][0-9_]*)",
    "float": r"[-+]?(?!0\d)(\d[\d_]*\.?\d*|\.\d+)(e[-+]?\d+)?",
    "merge": "<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"(?ai:{_pattern})$"), None)


class Document:
    """A job file's `data`, and the `origins` of its keys: each a line of the file, or an argument."""

    def __init__(self, path: Path) -> None:
        self._path, self._values = path, 0
        self.origins: dict[Place, str] = {}
        with path.open("rb") as stream:
            data = stream.read(LARGEST_BYTES + 1)
        if len(data) > LARGEST_BYTES:
            raise TestbedError(f"{path} is larger than {LARGEST_BYTES // 1024} KiB")
        self.data: dict[str, Any] = self._parse(data, (), None)
        if not isinstance(self.data, dict):
            raise TestbedError(f"{path} must hold keys and values, such as app: and boards:")

    def error(self, place: Place, words: str) -> TestbedError:
        """An error that begins with the origin of that place, or of the nearest around it that has one."""
        origins = (self.origins.get(place[:length]) for length in range(len(place), 0, -1))
        return TestbedError(f"{next(filter(None, origins), self._path)}: {words}")

    def override(self, argument: str) -> None:
        """Apply an argument such as boards.0.count=4."""
        key, equals, text = argument.partition("=")
        if not (key and equals):
            raise TestbedError(f"{argument!r} is not key=value, such as policy=max or config.local-epochs=2")
        place, origin = place_of(key), f"the argument {key}="
        self.set(place, self._parse(text, place, origin), origin)

    def set(self, place: Place, value: Any, origin: str) -> None:
        holder: Any = self.data
        for depth, key in enumerate(place, 1):
            if not (key in range(len(holder)) if isinstance(holder, list) else isinstance(holder, dict)):
                raise TestbedError(f"{origin}: {dotted(place[: depth - 1])} has no part {key}; lists count from 0")
            if depth == len(place):
                holder[key] = copy.deepcopy(value)
            elif isinstance(holder, dict) and holder.get(key) is None:
                holder[key], self.origins[place[:depth]] = {}, origin
            holder = holder[key]
        self.origins = {one: where for one, where in self.origins.items() if one[: len(place)] != place}
        self.origins[place] = origin

    def _parse(self, text: bytes | str, place: Place, origin: str | None) -> Any:
        try:
            loader = _Loader(text)
            node = loader.get_single_node()
            return node and self._plain(loader, node, place, origin)
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else "?"
            raise TestbedError(f"{origin or f'{self._path}:{line}'}: not YAML: {error.problem}") from None
        except (yaml.YAMLError, ValueError, KeyError, AttributeError, RecursionError) as error:
            raise TestbedError(f"{origin or self._path}: not YAML in UTF-8: {str(error).splitlines()[0]}") from None

    def _plain(self, loader: _Loader, node: yaml.Node, place: Place, origin: str | None) -> Any:
        """A node as plain data. Each use of an alias counts toward the limits, so no small file grows without end."""
        self._values += 1
        if self._values > MOST_VALUES or len(place) > DEEPEST:
            raise self.error(place, f"a job may have {MOST_VALUES:,} values, nested {DEEPEST} deep")
        if isinstance(node, yaml.ScalarNode):
            return loader.construct_object(node)
        if isinstance(node, yaml.SequenceNode):
            for index, item in enumerate(node.value):
                self.origins[(*place, index)] = origin or f"{self._path}:{item.start_mark.line + 1}"
            return [self._plain(loader, item, (*place, index), origin) for index, item in enumerate(node.value)]
        merged, own = {}, {}
        for key_node, item in node.value:
            where = origin or f"{self._path}:{key_node.start_mark.line + 1}"
            if not isinstance(key_node, yaml.ScalarNode):
                raise TestbedError(f"{where}: a key must be a word")
            if key_node.value == "<<" and isinstance(item, yaml.MappingNode):
                merged.update(self._plain(loader, item, place, origin))
                continue
            key = _normalised(key_node.value, place)
            if key in own:
                raise TestbedError(f"{where}: the key {key!r} is given twice")
            self.origins[(*place, key)] = where
            own[key] = self._plain(loader, item, (*place, key), origin)
        return {**merged, **own}


def place_of(key: str) -> Place:
    """The place of a key such as boards.0.count. What follows config or sweep is one key, dots and all."""
    place: Place = ()
    while key:
        first, key = (key, "") if place and place[-1] in (*FREE_KEYS, *DOTTED_KEYS) else key.partition(".")[::2]
        place = (*place, int(first) if first.isdecimal() else _normalised(first, place))
    return place


def dotted(place: Place) -> str:
    return ".".join(map(str, place))


def _normalised(key: str, inside: Place) -> str:
    """One of our own keys in lower case and with _ for -, or one of the user's as it is."""
    if len(inside) == 1 and inside[0] in DOTTED_KEYS:
        return dotted(place_of(key))
    last = str(inside[-1]).rpartition(".")[2] if inside else ""
    return key if last in FREE_KEYS else key.strip().lower().replace("-", "_")
