"""Parses YAML into a tree of nodes that keep their source spans.

Every scalar stays text here. The config key that holds a scalar decides its type (see `field_types`).
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import yaml
from yaml.reader import Reader, ReaderError

from kunbatch.errors import Diagnostics, LimitError, SourceSpan, UserError, listing, nearest
from kunbatch.util import limits

_QUOTE_IT = "put the whole formula in quotes if it holds ': ', starts with a quote or a sign, or stands inside { }"
_MERGE_KEY = "<<"
# Hints for mistakes that come from pasting text. A hint is shown if its key occurs in the parser's message or in the
# source lines.
_PASTE_HINTS = {
    "'\\t'": "use spaces, not tabs",
    "\N{NO-BREAK SPACE}": "this line or the one before holds a no-break space; type it as a plain space",
    "```": "remove the Markdown fences",
}


@dataclass(frozen=True)
class Text:
    """A scalar's text, with the source span where it was written."""

    value: str
    span: SourceSpan

    @classmethod
    def from_option(cls, option: str, value: str) -> Text:
        """Wrap the value of a command-line option. Errors show the option's name in place of a file name."""
        return cls(value, SourceSpan(option, value, 0, len(value)))

    def within(self, start: int, end: int) -> SourceSpan:
        """Return the source span of `value[start:end]`.

        Quotes, escapes and folded lines make positions in the value differ from positions in the file. So this method
        searches the source for each character in turn.
        """
        source = self.span.text
        position = self.span.start
        first = None
        for index, character in enumerate(self.value[:end]):
            found = -1 if character.isspace() else source.find(character, position, self.span.end)
            if found >= 0:
                position = found + 1
                if first is None and index >= start:
                    first = found
        return SourceSpan(self.span.file, source, position if first is None else first, position)


@dataclass(frozen=True)
class YamlNode:
    """A YAML node, with methods that read it as text, a list or a mapping and report errors at its source span."""

    node: yaml.Node
    file: str
    # The whole text of the file.
    source: str
    # The dotted key that leads to the node, such as `output.start`. It is empty for the root.
    key: str = ""

    @property
    def span(self) -> SourceSpan:
        return SourceSpan(self.file, self.source, self.node.start_mark.index, self.node.end_mark.index)

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.node, yaml.MappingNode)

    @property
    def is_blank(self) -> bool:
        return isinstance(self.node, yaml.ScalarNode) and not self.node.value

    def error(self, expected: str, hint: str | None = None) -> UserError:
        """Return an error that says what this node's value must be."""
        found = f", not {self.node.value!r}" if isinstance(self.node, yaml.ScalarNode) and self.node.value else ""
        return UserError(f"{self.key or 'the file'} must be {expected}{found}", at=self.span, hint=hint)

    def text(self) -> Text:
        """Return the node's text. The node must be a scalar that is not blank."""
        if not isinstance(self.node, yaml.ScalarNode):
            raise self.error("a single value", "put the value in quotes if it starts with [ or {")
        if not self.node.value.strip():
            raise UserError(f"{self.key} has no value", at=self.span, hint="give it one, or leave the key out")
        return Text(self.node.value, self.span)

    def choice(self, *choices: str) -> str:
        """Return the node's case-folded text, which must be one of the choices."""
        value = self.text().value.casefold()
        if value not in choices:
            raise self.error(" or ".join(choices), nearest(value, choices, f"for example `{choices[0]}`"))
        return value

    def as_list(self) -> list[YamlNode]:
        """Return the items of a list. Any other node counts as a list of one item."""
        if isinstance(self.node, yaml.SequenceNode):
            return [self._child(node, self.key) for node in self.node.value]
        return [self]

    def texts(self) -> tuple[Text, ...]:
        """Return the text of each item of a list. A scalar counts as a list of one item."""
        if self.is_mapping:
            raise self.error("a list", "write it as [a, b]")
        return tuple(item.text() for item in self.as_list())

    def entries(self, diagnostics: Diagnostics) -> list[tuple[Text, YamlNode]]:
        """Return a mapping's pairs in order, starting with those that `<<` merges in. A repeated key is an error."""
        return list(self._entries(diagnostics, limits.YAML_DEPTH).values())

    def _entries(self, diagnostics: Diagnostics, merges_left: int) -> dict[str, tuple[Text, YamlNode]]:
        """Return a mapping's pairs by key.

        Its own keys override keys that `<<` merges in, and an earlier merge overrides a later merge.
        """
        own = self._own_entries(diagnostics)
        if _MERGE_KEY not in own:
            return own
        key, sources = own.pop(_MERGE_KEY)
        if not merges_left:
            message = f"`<<` is nested deeper than the limit of {limits.YAML_DEPTH}"
            raise LimitError(message, at=key.span)
        merged: dict[str, tuple[Text, YamlNode]] = {}
        for source in sources.as_list():
            if not source.is_mapping:
                raise source.error("a mapping, or a list of them", "write `<<: *name`, after a mapping with `&name`")
            inherited = self._child(source.node, self.key)._entries(diagnostics, merges_left - 1)
            for name, entry in inherited.items():
                merged.setdefault(name, entry)
        return merged | own

    def _own_entries(self, diagnostics: Diagnostics) -> dict[str, tuple[Text, YamlNode]]:
        """Return the pairs that are written in the mapping itself, by key. A blank node is an empty mapping."""
        if self.is_blank:
            return {}
        if not self.is_mapping:
            raise self.error("a mapping", "write `name: value` pairs, one to a line, with a space after the colon")
        entries: dict[str, tuple[Text, YamlNode]] = {}
        for key_node, value in self.node.value:
            with diagnostics.gather():
                key = self._child(key_node, "a key").text()
                if getattr(self.node, "flow_style", False) and key.value.count(")") > key.value.count("("):
                    raise UserError("inside { }, a comma ends the formula", at=key.span, hint=_QUOTE_IT)
                if key.value in entries:
                    raise duplicate("key", key, entries[key.value][0])
                dotted_key = f"{self.key}.{key.value}".removeprefix(".")
                entries[key.value] = key, self._child(value, dotted_key)
        return entries

    def section(self, known: Collection[str], diagnostics: Diagnostics) -> dict[str, YamlNode]:
        """Return a mapping's values by key. A key that is not in `known` is recorded as an error and left out."""
        items = {}
        for key, item in self.entries(diagnostics):
            if key.value in known:
                items[key.value] = item
            else:
                hint = nearest(key.value, known, f"keys here: {listing(known)}")
                diagnostics.add(UserError(f"unknown key {key.value!r}", at=key.span, hint=hint))
        return items

    def _child(self, node: yaml.Node, key: str) -> YamlNode:
        return YamlNode(node, self.file, self.source, key)


def duplicate(what: str, again: Text, first: Text) -> UserError:
    """Return the error for a key or name that is written twice. It points to the second occurrence."""
    hint = f"{first.value!r} is already on line {first.span.line}; rename or remove one"
    return UserError(f"duplicate {what} {again.value!r}", at=again.span, hint=hint)


def read_yaml(path: Path, named_at: SourceSpan | None = None) -> YamlNode:
    """Read and parse a YAML file.

    Errors about the whole file point to `named_at`, which is the place in a config that names the file.
    """
    return _parse(_read_text(path, named_at), path, named_at)


def as_yaml(keys: Mapping[str, object], path: Path) -> YamlNode:
    """Convert a Python mapping to YAML and parse it, so that it is read and checked exactly like a config file."""
    source = yaml.safe_dump(_plain(keys, limits.YAML_DEPTH), sort_keys=False, allow_unicode=True, width=1 << 30)
    if len(source) > limits.FILE_BYTES:
        raise _too_large(path)
    return _parse(source, path)


def _plain(value: object, depth: int) -> object:
    """Convert a value to the plain types that YAML can represent. A key whose value is None is left out."""
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        return value if type(value) in (bool, int, float) else str(value)
    if not depth:
        raise LimitError(f"the config is nested deeper than the limit of {limits.YAML_DEPTH}")
    if isinstance(value, Mapping):
        return {str(key): _plain(item, depth - 1) for key, item in value.items() if item is not None}
    return [_plain(item, depth - 1) for item in islice(value, limits.FILE_BYTES)]


def _too_large(path: Path, named_at: SourceSpan | None = None) -> UserError:
    return UserError(f"{path} is larger than the limit of {limits.FILE_BYTES >> 20} MiB", at=named_at)


def _parse(source: str, path: Path, named_at: SourceSpan | None = None) -> YamlNode:
    try:
        root = _Loader(source, str(path)).get_single_node()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, source, path) from None
    if root is None:
        raise UserError(f"{path} is empty", at=named_at, hint="`kunbatch demo` writes a config to start from")
    return YamlNode(root, str(path), source)


def _syntax_error(error: yaml.MarkedYAMLError, source: str, path: Path) -> UserError:
    """Convert the YAML parser's error to a user error that points to the likely cause."""
    # The parser notices an unclosed quote or bracket only further down, so point to where it was opened.
    is_unclosed = any(word in (error.context or "") for word in ("flow", "quoted", "simple key"))
    mark = error.context_mark if is_unclosed and error.context_mark else error.problem_mark
    at = SourceSpan(str(path), source, mark.index, mark.index + 1) if mark else None
    # The parser notices a malformed key only on the next line, so search the previous line too.
    lines = " ".join(source.split("\n")[: at.line][-2:]) if at else ""
    evidence = f"{error.problem} {lines}"
    hint = next((hint for symptom, hint in _PASTE_HINTS.items() if symptom in evidence), _QUOTE_IT)
    reason = ", ".join(filter(None, [error.context, error.problem]))
    return UserError(f"bad YAML: {reason}", at=at, hint=hint)


def _read_text(path: Path, named_at: SourceSpan | None) -> str:
    """Return a file's decoded text, without a byte order mark and with Unix line endings."""
    try:
        with path.open("rb") as file:
            data = file.read(limits.FILE_BYTES + 1)
    except OSError as error:
        hint = "paths in a config are relative to the config file" if named_at else None
        raise UserError(f"cannot read {path}: {error.strerror}", at=named_at, hint=hint) from None
    if len(data) > limits.FILE_BYTES:
        raise _too_large(path, named_at)
    return decode_text(data, str(path))


def decode_text(data: bytes, file: str, reader: type[Reader] = Reader) -> str:
    """Decode a file's UTF-8 or UTF-16 text, drop its byte order mark, and give it Unix line endings.

    The reader decides which control characters are refused.
    """
    try:
        text: str = reader(data).buffer
    except ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise UserError(f"{file}:{line}: not UTF-8 text: {error.reason}", hint="save the file as UTF-8") from None
    return text.removeprefix("\ufeff").removesuffix("\0").replace("\r\n", "\n").replace("\r", "\n")


class _Loader(yaml.BaseLoader):
    """A YAML loader that refuses tags, deep nesting and aliases that expand too far.

    YAML would read part of a formula as a tag, and drop that part. Deep nesting would overflow the composer's stack.
    Aliases can expand to more text than kunbatch could read in a reasonable time.
    """

    def __init__(self, source: str, file: str) -> None:
        super().__init__(source)
        self._source = source
        self._file = file
        # The number of characters that expanding the aliases seen so far would add. The sizes and offsets below are
        # counted as if every alias were expanded.
        self._added = 0
        # The size of each anchor's node.
        self._sizes: dict[str | None, int] = {}
        # The anchor and start offset of each list or mapping that is still open.
        self._opened: list[tuple[str | None, int]] = []

    def get_event(self) -> yaml.Event:
        event: yaml.Event = super().get_event()  # type: ignore[no-untyped-call]
        assert event.start_mark and event.end_mark
        at = SourceSpan(self._file, self._source, event.start_mark.index, event.end_mark.index)
        if getattr(event, "tag", None):
            raise UserError("a leading ! starts a YAML tag, which is refused", at=at, hint="to negate, write `not`")
        match event:
            case yaml.CollectionStartEvent():
                self._opened.append((event.anchor, at.start + self._added))
            case yaml.CollectionEndEvent():
                anchor, start = self._opened.pop()
                self._sizes[anchor] = at.end + self._added - start
            case yaml.ScalarEvent():
                self._sizes[event.anchor] = at.end - at.start
            case yaml.AliasEvent():
                if any(anchor == event.anchor for anchor, _ in self._opened):
                    raise UserError(f"the alias *{event.anchor} stands inside its own anchor", at=at)
                self._added += self._sizes.get(event.anchor, 0)
        if len(self._opened) > limits.YAML_DEPTH:
            raise LimitError(f"YAML is nested deeper than the limit of {limits.YAML_DEPTH}", at=at)
        if self._added > limits.ALIAS_CHARACTERS:
            message = f"YAML aliases stand for more than the limit of {limits.ALIAS_CHARACTERS:,} characters"
            raise LimitError(message, at=at, hint="define the repeated formula once, under `let`")
        return event
