"""A YAML loader whose time and memory are bounded, whatever the document."""

from typing import Any, ClassVar

import yaml


class BoundedLoader(yaml.SafeLoader):
    """A safe loader that refuses a document that is nested too deep, or too large with its aliases expanded.

    An alias costs nothing to load, but whoever walks the result pays for each copy, and a few hundred
    bytes of nested aliases make billions of them.
    """

    max_depth: ClassVar[int] = 64
    max_values: ClassVar[int] = 50_000  # keys, scalars, lists and maps in one document

    def compose_document(self) -> yaml.Node | None:
        self._depth = self._deepest = self._values = 0
        self._extents: dict[str, tuple[int, int]] = {}  # by anchor: the values and the levels that it holds
        return super().compose_document()

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        if isinstance(event, yaml.AliasEvent):
            node = super().compose_node(parent, index)
            if event.anchor not in self._extents:
                raise _refusal(f"the alias *{event.anchor} refers to a value that contains it", event)
            self._count(*self._extents[event.anchor], event)
            return node
        values_before, deepest_before, self._deepest = self._values, self._deepest, 0
        self._count(1, 1, event)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        if event.anchor:
            self._extents[event.anchor] = self._values - values_before, self._deepest - self._depth
        self._deepest = max(self._deepest, deepest_before)
        return node

    def scan_flow_scalar_non_spaces(self, double: bool, start_mark: yaml.Mark) -> Any:
        try:
            return super().scan_flow_scalar_non_spaces(double, start_mark)
        except (ValueError, OverflowError):  # PyYAML passes any \U escape to chr()
            problem = "an escape is not a Unicode character"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=start_mark) from None

    def _count(self, values: int, levels: int, event: yaml.Event) -> None:
        self._values += values
        self._deepest = max(self._deepest, self._depth + levels)
        if self._deepest > self.max_depth:
            raise _refusal(f"it is nested deeper than the limit of {self.max_depth} levels", event)
        if self._values > self.max_values:
            raise _refusal(
                f"with its aliases expanded it exceeds the limit of {self.max_values:,} values", event
            )


def _refusal(problem: str, event: yaml.Event) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)  # type: ignore[arg-type]
