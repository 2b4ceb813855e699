"""Questions for qabot, from spreadsheets or from docstrings, and word vectors from text files."""

from __future__ import annotations

import ast
import codecs
import contextlib
import csv
import io
import itertools
import re
import sysconfig
import unicodedata
import warnings
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

HEADINGS = {
    "question": {"question", "questions", "qtext", "questiontext", "query", "q"},
    "label": {"label", "labels", "correct", "iscorrect", "relevant", "target"},
    "answer": {"answer", "answers", "atext", "answertext", "candidate", "sentence", "a"},
}
# Spreadsheets write booleans in their user's language.
TRUE = {"true", "t", "yes", "y", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar"}
FALSE = {"false", "f", "no", "n", "falsch", "faux", "falso", "onwaar"}
# UTF-32's marks come first, because one of them begins like UTF-16's.
MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}


class Question(NamedTuple):
    text: str
    right: list[str]
    wrong: list[str]


class Row(NamedTuple):
    line: int
    cells: list[str]


def decode(data: bytes) -> str:
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise ValueError("this is a workbook or an archive; save it as CSV or TSV")
    encodings = [name for mark, name in MARKS.items() if data.startswith(mark)][:1]
    if not encodings and data[:200].count(0) > len(data[:200]) / 4:
        encodings = ["utf-16-le" if data[1:200:2].count(0) > data[:200:2].count(0) else "utf-16-be"]
    for encoding in encodings or ["utf-8", "cp1252"]:
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError as error:
            line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        else:
            return unicodedata.normalize("NFC", text).replace("\ufeff", "").rstrip("\x1a\0")
    raise ValueError(f"line {line} is not {encoding} text; save the file as UTF-8")


def parse_label(cell: str) -> bool | None:
    word = cell.lower().strip("'=\"")
    if word in TRUE or word in FALSE:
        return word in TRUE
    try:
        return {1.0: True, 0.0: False, -1.0: False}.get(float(word.replace(",", ".")))
    except ValueError:
        return None


def split_rows(text: str, delimiter: str, quoted: bool = True) -> Iterator[Row]:
    """The rows that hold anything, each with the line it starts on."""
    lines = io.StringIO(text, newline=None)
    quote = '"' if quoted else None
    reader = csv.reader(lines, delimiter=delimiter, quotechar=quote, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield Row(line, [cell.strip() for cell in cells])
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f'line {line}: a quoted cell does not end properly ({error}); write a quote inside one as ""'
        ) from None


def all_rows(text: str, delimiter: str) -> list[Row]:
    if delimiter != "\t":
        return list(split_rows(text, delimiter))
    # Many programs write TSV without quoting. A quote then breaks the parse, or swallows the next rows.
    try:
        rows = list(split_rows(text, delimiter))
        if not any(cell.count("\t") > 1 and "\n" in cell for row in rows for cell in row.cells):
            return rows
    except ValueError:
        pass
    return list(split_rows(text, delimiter, quoted=False))


def first_rows(text: str, delimiter: str) -> list[Row]:
    """As many of the top rows as can be read with `delimiter`, which may be the wrong one."""
    rows: list[Row] = []
    with contextlib.suppress(ValueError):
        rows.extend(itertools.islice(split_rows(text, delimiter), 50))
    return rows


def filled(row: Row) -> int:
    return sum(map(bool, row.cells))


def named_columns(row: Row) -> list[int] | None:
    """Where the question, label and answer are, if this row is a header."""
    names = [re.sub(r"[\W_]", "", cell.lower()) for cell in row.cells]
    found = [[i for i, name in enumerate(names) if name in known] for known in HEADINGS.values()]
    if not all(found):
        return None
    for role, columns in zip(HEADINGS, found, strict=True):
        if len(columns) > 1:
            clashing = [row.cells[i] for i in columns]
            raise ValueError(f"line {row.line}: any of {clashing} could be the {role}; rename the others")
    return [columns[0] for columns in found]


def guessed_columns(row: Row) -> list[int] | None:
    """The same, if this row is a label and two texts. The question is taken to come before the answer."""
    texts = [i for i, cell in enumerate(row.cells) if cell and parse_label(cell) is None]
    labels = [i for i, cell in enumerate(row.cells) if parse_label(cell) is not None]
    return [texts[0], labels[0], texts[1]] if (len(texts), len(labels)) == (2, 1) else None


def find_table(text: str) -> tuple[list[Row], list[int]]:
    """The rows from the header on (or from the first of data), and the three columns that matter."""
    declared = re.match(r'"?sep=([^\r\n"])', text, re.IGNORECASE)
    tops = {delimiter: first_rows(text, delimiter) for delimiter in (declared[1] if declared else "\t,;|")}
    starts = [(delimiter, row, named_columns(row)) for delimiter, rows in tops.items() for row in rows]
    for delimiter, rows in tops.items():
        starts += [(delimiter, row, guessed_columns(row)) for row in rows if filled(row) > 2][:1]
    for delimiter, first, columns in starts:
        if columns:
            return [row for row in all_rows(text, delimiter) if row.line >= first.line], columns
    if not text.strip():
        raise ValueError("the file is empty")
    likeliest = max(
        (row for _, row, _ in starts), key=lambda row: (min(filled(row), 3), -row.line), default=Row(1, [])
    )
    raise ValueError(
        f"line {likeliest.line}: expected a header naming the columns question, label and answer, "
        f"got {[cell[:30] for cell in likeliest.cells]}"
    )


def parse_questions(text: str) -> list[Question]:
    rows, columns = find_table(text)
    first, has_header = rows[0].cells, named_columns(rows[0]) is not None
    width = max(i for i, cell in enumerate(first) if cell) + 1
    questions: dict[str, Question] = {}
    for line, cells in rows:
        if has_header and cells == first:  # files that were joined repeat it
            continue
        if any(cells[width:]):
            raise ValueError(
                f"line {line}: there is text beyond the table's {width} columns. Quote a cell that holds "
                "the separator, and give every column a heading"
            )
        question, label, answer = values = [" ".join("".join(cells[i : i + 1]).split()) for i in columns]
        if not all(values):
            raise ValueError(f"line {line}: the {list(HEADINGS)[values.index('')]} is missing")
        if (is_right := parse_label(label)) is None:
            raise ValueError(f"line {line}: the label must be 1 or 0 (or TRUE or FALSE), got {label[:40]!r}")
        entry = questions.setdefault(question, Question(question, [], []))
        (entry.right if is_right else entry.wrong).append(answer)
    if not questions:
        raise ValueError(f"line {rows[0].line}: there are no rows below the header")
    if not has_header and len({a for q in questions.values() for a in q.right + q.wrong}) < len(questions):
        raise ValueError(
            f"line {rows[0].line}: the answers seem to come before the questions; add a header that names "
            "the columns question, label and answer"
        )
    return list(questions.values())


def read_questions(path: Path) -> list[Question]:
    """The questions in a CSV or TSV file that has a row for each candidate answer."""
    try:
        return parse_questions(decode(path.read_bytes()))
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def read_vectors(path: Path, wanted: Collection[str]) -> dict[str, Any]:
    """The vectors of the `wanted` lower-case words, from a GloVe or word2vec text file."""
    vectors: dict[str, Any] = {}
    size = None
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for line, text in enumerate(file, 1):
            fields = text.encode().split()  # as bytes, since some words are Unicode's other spaces
            if not fields:
                continue
            if size is None and len(fields) == 2 and all(field.isdigit() for field in fields):
                size = int(fields[1])  # word2vec starts with the number of words and their size
                continue
            size = size or len(fields) - 1
            # A few of GloVe's words contain spaces.
            word = unicodedata.normalize("NFC", b" ".join(fields[:-size]).decode())
            if word and word.lower() not in wanted and len(fields) == size + 1:
                continue
            if (
                not word
                or not is_finite(fields[-size:])
                or (len(fields) > size + 1 and is_finite(fields[-size - 1 :]))
            ):
                raise ValueError(
                    f"{path}: line {line}: expected a word and {size or 'some'} finite numbers, as in "
                    "GloVe's and word2vec's UTF-8 text files (not the binary or zipped ones)"
                )
            if word in wanted or (word.lower() in wanted and word.lower() not in vectors):
                vectors[word.lower()] = np.array(fields[-size:], np.float32)
    if not vectors:
        raise ValueError(f"{path} has a vector for none of the words in the questions and answers")
    return vectors


def is_finite(fields: list[bytes]) -> bool:
    try:
        return all(abs(float(field)) < 1e38 for field in fields)
    except ValueError:
        return False


def docstring_questions(folder: Path | None = None) -> list[Question]:
    """Summary lines, each answered by the rest of its docstring. The source is parsed, never imported."""
    folder = folder or Path(sysconfig.get_path("stdlib"))
    skipped = {"test", "idlelib", "lib2to3", "site-packages", "dist-packages", "encodings", "pydoc_data"}
    paths = [*folder.glob("*.py"), *(p for p in folder.glob("*/*.py") if p.parent.name not in skipped)]
    found: dict[str, str] = {}
    for path in sorted(paths):
        try:
            with warnings.catch_warnings(action="ignore"):
                module = ast.parse(path.read_bytes())
        except (OSError, SyntaxError, ValueError):
            continue
        definitions: list[Any] = [module]
        for node in definitions:
            definitions += [n for n in node.body if isinstance(n, ast.ClassDef | ast.FunctionDef)]
            summary, _, rest = (ast.get_docstring(node) or "").partition("\n\n")
            if len(summary.split()) >= 3 and len(rest.split()) >= 8:
                found.setdefault(" ".join(summary.split()), " ".join(rest.split()))
    if not found:
        raise ValueError(f"there are no docstrings in {folder}; pass a file of questions")
    by_answer = {rest: summary for summary, rest in found.items()}
    return [Question(summary, [rest], []) for rest, summary in by_answer.items()]
