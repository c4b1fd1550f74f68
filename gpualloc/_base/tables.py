"""Tables for Jupyter."""

from collections.abc import Iterable
from html import escape


def facts(caption: str, pairs: Iterable[tuple[str, str]]) -> str:
    """A name and a value in each row."""
    rows = (f"<tr>{_cells('th', [name])}{_cells('td', [value])}</tr>" for name, value in pairs)
    return f"<table><caption>{escape(caption)}</caption>{''.join(rows)}</table>"


def table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    body = "".join(f"<tr>{_cells('td', row)}</tr>" for row in rows)
    return f"<table><thead><tr>{_cells('th', header)}</tr></thead><tbody>{body}</tbody></table>"


def _cells(tag: str, texts: Iterable[str]) -> str:
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)
