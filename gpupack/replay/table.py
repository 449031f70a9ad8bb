"""Reads a CSV file as people and spreadsheets save one."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from cluster import files
from cluster.errors import GpupackError
from cluster.text import plain

_DELIMITERS = ",;\t|"
_TITLE_LINES = 50  # how far down the header may be
_BLANKS = frozenset({"", "nan", "na", "n/a", "#n/a", "null", "none", "-"})
_NUMBER = re.compile(r"\+?\d")
_LARGEST = 10**12
_MAX_FILE_MIB = 32


@dataclass(frozen=True, slots=True)
class Row:
    path: Path
    line: int
    cells: dict[str, str]  # by column
    delimiter: str

    def error(self, problem: str) -> GpupackError:
        return GpupackError(f"{self.path}, line {self.line}: {plain(problem)}")

    def text(self, column: str) -> str:
        """Return a cell's text, or "" if the column is missing or the cell is blank, as `N/A` is."""
        text = self.cells.get(column, "")
        return "" if text.lower() in _BLANKS else text

    def number(self, column: str, *, default: int | None = None) -> int:
        """Return a cell's whole number, or `default` if it is blank."""
        if not (given := self.text(column)):
            if default is None:
                held = repr(self.cells[column]) if self.cells.get(column) else "empty"
                raise self.error(f"{column} is {held}. It needs a whole number")
            return default
        try:
            return _whole_number(given, self.delimiter)
        except ValueError as error:
            raise self.error(f"{column} is {given[:40]!r}, which {error}") from None


def read_rows(path: Path, required: Collection[str]) -> Iterator[Row]:
    """Yield the rows under the first line that names all the required columns, but no blanks or comments."""
    lines = io.StringIO(_decode(path), newline=None).readlines()
    start, delimiter, header = _find_header(path, lines, required)
    reader = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            if (
                not any(cells)
                or _is_comment(cells, header, required)
                or [_column(c) for c in cells] == header
            ):
                continue
            row = Row(path, start + 1 + reader.line_num, dict(zip(header, cells, strict=False)), delimiter)
            if any(cells[len(header) :]):
                raise row.error(f"it has {len(cells)} fields, and the header only {len(header)}")
            if missing := [column for column in required if column not in row.cells]:
                raise row.error(f"it ends before the column {missing[0]}")
            yield row
    except csv.Error as error:
        raise GpupackError(f"{path}, line {start + 1 + reader.line_num}: check the quotes: {error}") from None


def _is_comment(cells: list[str], header: list[str], required: Collection[str]) -> bool:
    """Return whether a line is a comment or a Markdown fence. A full row with a name like `#1` is neither."""
    if re.match(r"#+\s|```", cells[0]):
        return True
    has_every_column = set(required) <= set(header[: len(cells)])
    return cells[0].startswith("#") and not (has_every_column and any(map(_NUMBER.match, cells[1:])))


def _decode(path: Path) -> str:
    data = files.read_bytes(path, _MAX_FILE_MIB)
    if data.startswith((b"PK\x03\x04", b"\x1f\x8b", b"\xd0\xcf\x11\xe0")):
        raise GpupackError(f"{path} is a workbook or an archive. Save it, or unpack it, as CSV")
    text = files.decode(data, str(path))
    if "\0" in text:
        raise GpupackError(f"{path} is not text. Save it as CSV, in UTF-8")
    return text.rstrip("\x1a")


def _find_header(path: Path, lines: list[str], required: Collection[str]) -> tuple[int, str, list[str]]:
    """Return the header's line index, its delimiter and its column names."""
    closest = list(required)
    for number, line in enumerate(lines[:_TITLE_LINES]):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), [])
            header = [_column(cell) for cell in cells]
            if missing := [column for column in required if column not in header]:
                closest = min(closest, missing, key=len)
            elif twice := [column for column in header if column and header.count(column) > 1]:
                raise GpupackError(f"{path}, line {number + 1}: there are two columns named {twice[0]}")
            else:
                return number, delimiter, header
    problem = f"has no column {', '.join(closest)}" if any(map(str.strip, lines)) else "is empty"
    raise GpupackError(f"{path} {problem}. It needs a header with {', '.join(required)}")


def _column(title: str) -> str:
    """Return a title's column name: `CPU Milli`, `cpuMilli` and `cpu-milli` are all cpu_milli."""
    name = "_".join(re.findall(r"[^\W_]+", title.lower()))
    return re.sub(r"^(cpu|gpu|num|memory)(?=milli|mib|gpu|spec)", r"\1_", name)


def _whole_number(given: str, delimiter: str) -> int:
    """Parse a whole number. A comma is a decimal point only where it doesn't separate the fields."""
    text = re.sub(r"(?<=\d)[\s'\u2019_](?=\d{3}(?!\d))", "", given).removeprefix("+")
    if re.fullmatch(r"[1-9]\d{0,2}" + (r"\.\d{3}" if delimiter == "," else r"[.,]\d{3}"), text):
        raise ValueError("could mean thousands or decimals. Write it with digits alone")
    if re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+(\.\d+)?", text):
        text = text.replace(",", "")
    elif re.fullmatch(r"[1-9]\d{0,2}(\.\d{3})+(,\d+)?", text):
        text = text.replace(".", "")
    text = text.replace(",", ".")
    if not re.fullmatch(r"\d{1,30}(\.\d{0,30})?([eE][-+]?\d{1,2})?", text, re.ASCII):
        raise ValueError("is negative" if re.match(r"-\d", text) else "is not a plain number")
    if (value := Decimal(text)) > _LARGEST:
        raise ValueError("is too large")
    if value % 1:
        raise ValueError("is not a whole number")
    return int(value)
