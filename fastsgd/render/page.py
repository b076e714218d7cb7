"""A summary and its pictures as HTML: a whole offline page, or a fragment for a notebook."""

from collections.abc import Sequence

from fastsgd.render.charts import Chart, Matrix
from fastsgd.render.summary import Summary, Table
from fastsgd.render.svg import escaped, figure

# Every rule is scoped, and takes its ink from the host, so that a notebook's own theme is kept.
_STYLE = """
.fastsgd{font:14px/1.45 system-ui,sans-serif;max-width:1160px;--rule:#8884}
.fastsgd h1{font-size:22px;font-weight:650;margin:0 0 16px;overflow-wrap:anywhere}
.fastsgd h2,.fastsgd figcaption{font-size:14px;font-weight:650;margin:0 0 8px}
.fastsgd .cards{display:grid;gap:14px;margin:14px 0;
grid-template-columns:repeat(auto-fill,minmax(min(310px,100%),1fr))}
.fastsgd .facts{grid-template-columns:repeat(auto-fit,minmax(min(310px,100%),1fr))}
.fastsgd section,.fastsgd figure{margin:0;padding:14px 16px;border:1px solid var(--rule);border-radius:8px;
overflow-x:auto}
.fastsgd>section{margin:14px 0}
.fastsgd .large{grid-column:1/-1}
.fastsgd .large svg{max-width:760px;margin:auto}
.fastsgd table{border-collapse:collapse;width:100%;margin:0;font-size:inherit;table-layout:auto;
font-variant-numeric:tabular-nums}
.fastsgd tr{background:none!important}
.fastsgd th,.fastsgd td{padding:3px 0 3px 14px;text-align:right;font-weight:400;vertical-align:top}
.fastsgd tbody tr+tr{border-top:1px solid #8882}
.fastsgd th{opacity:.75;white-space:pre}
.fastsgd th:first-child{text-align:left;padding-left:0}
.fastsgd thead{border-bottom:1px solid var(--rule)}
.fastsgd .finding{font-size:16px;margin:8px 0;overflow-wrap:anywhere}
.fastsgd .note{margin:8px 0;padding:8px 12px;border-left:3px solid #e8710a;background:#e8710a18}
.fastsgd svg{display:block;width:100%;height:auto;font-size:11px;stroke-linecap:round;stroke-linejoin:round}
.fastsgd text{fill:currentColor;opacity:.75}
.fastsgd .grid{fill:none;stroke:#8883}
.fastsgd .legend{display:flex;flex-wrap:wrap;gap:2px 12px;justify-content:center;
font-size:12px;margin-top:6px}
.fastsgd i{display:inline-block;width:14px;margin-right:5px;vertical-align:middle;border-top:2px solid}
.fastsgd i.guide{border-top:1px dashed}
.fastsgd i.mark,.fastsgd i.cloud,.fastsgd i.area{width:0;border:4.5px solid;border-radius:50%}
.fastsgd i.area{border-radius:2px}
"""
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_PAGE_STYLE = ":root{color-scheme:light dark}body{margin:0;padding:28px 20px}.fastsgd{margin:auto}"


def document(summary: Summary, pictures: Sequence[Chart | Matrix]) -> str:
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width,initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f"<title>{escaped(summary.title)}</title><style>{_PAGE_STYLE}</style></head>\n"
        f"<body>{fragment(summary, pictures)}</body></html>\n"
    )


def fragment(summary: Summary, pictures: Sequence[Chart | Matrix] = ()) -> str:
    tables = [table for table in summary.tables if not (table.pictured and pictures)]
    parts = [f"<h1>{escaped(summary.title)}</h1>"]
    parts += [
        f'<p class="finding">{escaped(line)}</p>' for line in (summary.subtitle, *summary.findings) if line
    ]
    parts += [f'<p class="note">{escaped(note)}</p>' for note in summary.notes]
    parts.append(_cards("cards facts", [_table(table) for table in tables if not table.header]))
    parts.append(_cards("cards", [figure(picture) for picture in pictures]))
    parts += [_table(table) for table in (*summary.details, *tables) if table.header]
    # The last two classes keep Jupyter from reading dollar signs in user text as mathematics.
    return "\n".join(
        [f'<div class="fastsgd tex2jax_ignore mathjax_ignore"><style>{_STYLE}</style>', *parts, "</div>"]
    )


def _cards(classes: str, cards: list[str]) -> str:
    return f'<div class="{classes}">' + "\n".join(cards) + "</div>" if cards else ""


def _table(table: Table) -> str:
    title = f"<h2>{escaped(table.title)}</h2>" if table.title else ""
    names = "".join(f'<th scope="col">{escaped(name)}</th>' for name in table.header)
    head = f"<thead><tr>{names}</tr></thead>" if names else ""
    body = "".join(
        f'<tr><th scope="row">{escaped(name)}</th>{"".join(f"<td>{escaped(c)}</td>" for c in cells)}</tr>'
        for name, *cells in table.rows
    )
    return f"<section>{title}<table>{head}<tbody>{body}</tbody></table></section>"
