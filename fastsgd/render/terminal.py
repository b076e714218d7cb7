"""A summary for a terminal. Cells are never parsed as markup, and control codes are spelled out."""

from typing import Any

from fastsgd.render.summary import Summary, Table, printable


def plain_text(summary: Summary) -> str:
    blocks = ["\n".join(_plain_lines(table)) for table in summary.tables]
    if summary.notes:
        blocks.append("\n".join(f"Note: {printable(note)}" for note in summary.notes))
    heading = "\n".join(map(printable, filter(None, (summary.title, summary.subtitle))))
    return "\n\n".join([heading, *map(printable, summary.findings), *blocks])


def _plain_lines(table: Table) -> list[str]:
    rows = [[printable(cell) for cell in row] for row in (table.header, *table.rows) if row]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [printable(table.title)] if table.title else []
    pad = str.rjust if table.header else str.ljust
    for name, *cells in rows:
        padded = [pad(cell, width) for cell, width in zip(cells, widths[1:], strict=True)]
        lines.append("  ".join(["", name.ljust(widths[0]), *padded]).rstrip())
    return lines


def rich_view(summary: Summary) -> Any:
    """A Rich renderable."""
    from rich.console import Group
    from rich.text import Text

    parts: list[Any] = [Text(printable(summary.title), style="bold")]
    if summary.subtitle:
        parts.append(Text(printable(summary.subtitle)))
    for sentence in summary.findings:
        parts += [Text(), Text(printable(sentence))]
    for index, table in enumerate(summary.tables):
        if index or table.title:
            parts.append(Text())
        if table.title:
            parts.append(Text(printable(table.title), style="bold"))
        parts.append(_rich_table(table))
    if summary.notes or summary.warnings:
        parts.append(Text())
    parts += [Text.assemble(("Note: ", "yellow"), printable(note)) for note in summary.notes]
    parts += [Text.assemble(("Warning: ", "bold red"), printable(text)) for text in summary.warnings]
    return Group(*parts)


def _rich_table(table: Table) -> Any:
    from rich.table import Table as RichTable
    from rich.text import Text

    view = RichTable(box=None, show_header=bool(table.header), header_style="cyan", padding=(0, 0, 0, 2))
    for index, name in enumerate(table.header or ("", "")):
        view.add_column(
            Text(printable(name)),
            justify="right" if index and table.header else "left",
            style="" if index else "cyan",
            overflow="fold",
        )
    for row in table.rows:
        view.add_row(*(Text(printable(cell)) for cell in row))
    return view
