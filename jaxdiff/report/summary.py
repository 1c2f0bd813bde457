"""A page of facts, a table and notes, for a terminal or a notebook."""

import dataclasses
import html
import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

_WIDTH = 88
_MOST_ROWS = 40
_LEFT = 'style="text-align:left"'


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Summary:
    """A report that prints as text, and shows as HTML in Jupyter.

    Attributes:
        title: The first line.
        facts: What was fitted and how, by heading.
        table: The numbers.
        notes: Paragraphs in plain words, by heading.
    """

    title: str
    facts: Mapping[str, str]
    table: pd.DataFrame
    notes: Mapping[str, Sequence[str]]

    def to_frame(self) -> pd.DataFrame:
        """The table, at full precision."""
        return self.table.copy()

    def __repr__(self) -> str:
        indent = max(map(len, self.facts), default=0) + 2
        facts = [_wrap(f"{key:<{indent}}", value) for key, value in self.facts.items()]
        table = self._shown().to_string(max_rows=_MOST_ROWS, col_space=10)
        parts = ["\n".join([self.title, "=" * min(len(self.title), _WIDTH), *facts]), table]
        for heading, notes in self.notes.items():
            if notes:
                parts.append("\n".join([heading, *(_wrap("- ", note) for note in notes)]))
        return "\n\n".join(parts)

    def _repr_html_(self) -> str:
        facts = "".join(
            f"<tr><th {_LEFT}>{html.escape(key)}</th><td {_LEFT}>{html.escape(value)}</td></tr>"
            for key, value in self.facts.items()
        )
        parts = [f"<h4>{html.escape(self.title)}</h4><table>{facts}</table>"]
        parts.append(self._shown().to_html(max_rows=_MOST_ROWS, border=0))
        for heading, notes in self.notes.items():
            if notes:
                items = "".join(f"<li>{html.escape(note)}</li>" for note in notes)
                parts.append(f"<p><b>{html.escape(heading)}</b></p><ul>{items}</ul>")
        # These classes keep MathJax from reading a name with dollar signs as a formula.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'

    def _shown(self) -> pd.DataFrame:
        """Each row with digits enough to tell its estimate from the ends of its interval."""
        shown = self.table.map(number)
        if {"estimate", "std_err", "low", "high"} <= set(shown):
            for name, row in self.table.iterrows():
                ratio = abs(row["estimate"]) / row["std_err"] if row["std_err"] > 0 else 1.0
                digits = 2 + int(math.log10(ratio)) if 1e3 < ratio < 1e14 else 5
                for column in ("estimate", "low", "high"):
                    shown.loc[name, column] = _padded(row[column], digits)
                shown.loc[name, "std_err"] = _padded(row["std_err"], 3)
        return shown.rename_axis(index=None)


def number(value: Any, digits: int = 5) -> str:
    if not isinstance(value, float):
        return str(value)
    return "-" if math.isnan(value) else f"{value:.{digits}g}"


def _padded(value: float, digits: int) -> str:
    """With trailing zeros, which here say how well the number is known."""
    return f"{value:#.{digits}g}".removesuffix(".") if abs(value) > 0 else number(value)


def _wrap(lead: str, text: str) -> str:
    return textwrap.fill(
        text, _WIDTH, initial_indent=lead, subsequent_indent=" " * len(lead), break_on_hyphens=False
    )
