"""A comparison as one HTML page that needs no script and no other file."""

from collections.abc import Callable
from html import escape

from rich.filesize import decimal

from chatkeep_conformance.compare.charts import bar_chart
from chatkeep_conformance.compare.results import Comparison, Row
from chatkeep_conformance.compare.table import COLUMNS, FIGURES, cells, method, notes
from chatkeep_conformance.compare.timing import show_seconds

_CHART_WIDTH = 400  # narrow enough that its text can be read on a phone
_STYLE = """
:root { color-scheme: light dark; --page: #f6f8fa; --paper: #fff; --line: #d0d7de; --soft: #57606a;
  --bad: #cf222e }
@media (prefers-color-scheme: dark) {
  :root { --page: #0d1117; --paper: #161b22; --line: #30363d; --soft: #9198a1; --bad: #ff7b72 }
}
body { font: 15px/1.5 system-ui, sans-serif; background: var(--page); max-width: 900px;
  margin: 2rem auto; padding: 0 1rem }
h1 { margin-bottom: .3rem } h2 { margin-top: 2rem; font-size: 1.15rem }
p { color: var(--soft); margin: .2rem 0 } p, li { overflow-wrap: anywhere }
.charts { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(360px, 100%), 1fr));
  gap: 1rem; margin-top: 1.5rem }
svg { width: 100%; height: auto }
svg, .table { border: 1px solid var(--line); border-radius: 6px; box-sizing: border-box }
.table { overflow-x: auto; background: var(--paper) }
table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .8rem; text-align: left; white-space: nowrap }
tbody { border-top: 1px solid var(--line) }
.figure { text-align: right } .bad { color: var(--bad); font-weight: 600 }
"""


def to_html(comparison: Comparison) -> str:
    """The whole page."""
    errors = (f"Could not measure {store}: {why}" for store, why in comparison.errors.items())
    body = [
        "<h1>Stores compared</h1>",
        *(f"<p>{escape(line)}</p>" for line in method(comparison)),
        *(f'<p class="bad">{escape(error)}</p>' for error in errors),
        f'<div class="charts">{"".join(_charts(comparison))}</div>',
        f'<h2>All figures</h2><div class="table">{_table(comparison)}</div>',
        "<h2>Versions, durability and failed clauses</h2><ul>",
        *(f"<li>{escape(note)}</li>" for note in notes(comparison)),
        "</ul>",
    ]
    return "\n".join(
        [
            '<!doctype html><html lang="en"><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>chatkeep: stores compared</title><style>{_STYLE}</style>",
            *body,
            "</html>\n",
        ]
    )


def _charts(comparison: Comparison) -> list[str]:
    def chart(title: str, read: Callable[[Row], float | None], show: Callable[[float], str]) -> str:
        groups: dict[str, dict[str, float]] = {}
        for row in comparison.rows:
            if (value := read(row)) is not None:
                groups.setdefault(row.store, {})[row.serializer] = value
        return bar_chart(title, groups, show, _CHART_WIDTH) if groups else ""

    throughput = f"Turns/s, {comparison.threads} threads (higher is better)"
    return [
        chart("Median turn (lower is better)", lambda row: row.turn.median, show_seconds),
        chart("99th percentile turn (lower is better)", lambda row: row.turn.p99, show_seconds),
        chart(throughput, lambda row: row.turns_per_second, "{:,.0f}".format),
        chart("Stored (lower is better)", lambda row: row.bytes_stored, lambda n: decimal(int(n))),
    ]


def _table(comparison: Comparison) -> str:
    def cell(tag: str, column: str, text: str, failed: bool = False) -> str:
        kind = "figure" if column in FIGURES else "bad" if failed and column == "Clauses" else ""
        return f'<{tag} class="{kind}">{escape(text)}</{tag}>'

    groups: dict[str, str] = {}
    for row in comparison.rows:
        pairs = zip(COLUMNS, cells(row), strict=True)
        line = "".join(cell("td", column, text, row.failed) for column, text in pairs)
        groups[row.store] = f"{groups.get(row.store, '')}<tr>{line}</tr>"
    head = "".join(cell("th", column, column) for column in COLUMNS)
    bodies = "".join(f"<tbody>{lines}</tbody>" for lines in groups.values())
    return f"<table><thead><tr>{head}</tr></thead>{bodies}</table>"
