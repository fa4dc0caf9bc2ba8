"""Tables as Markdown, and their places in docs/performance.md and results.md."""

import re
from dataclasses import dataclass, field

from harness import ROOT, check
from plot import bar_chart

PAGES = (ROOT / "docs" / "performance.md", ROOT / "tools" / "bench" / "results.md")


@dataclass
class Table:
    header: list[str]
    rows: list[list[str]] = field(default_factory=list)
    note: str = ""  # A paragraph under the table, for figures that fit no row.
    plot: str = ""  # The text of an SVG file.

    def add(self, *cells: str | int | float) -> None:
        self.rows.append([figure(cell) if isinstance(cell, float) else str(cell) for cell in cells])

    def plot_column(self, title: str, column: str) -> None:
        """A bar for each row that has a ratio there."""
        cells = {row[0].replace("`", ""): row[self.header.index(column)] for row in self.rows}
        self.plot = bar_chart(title, {label: {"Keyway": float(cell)} for label, cell in cells.items() if cell})

    def markdown(self) -> str:
        columns = zip(self.header, *self.rows, strict=True)
        rule = ["---:" if all(re.fullmatch(r"[-\d.,e%]*", cell) for cell in cells[1:]) else "---" for cells in columns]
        lines = [f"| {' | '.join(cells)} |" for cells in (self.header, rule, *self.rows)]
        return "\n".join([*lines, "", self.note]).strip()


def figure(value: float) -> str:
    """Three significant digits, or the whole number if that is longer."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def publish(part: str, table: Table) -> None:
    """Replaces what a page has between <!-- PART --> and <!-- end -->."""
    page = next((page for page in PAGES if f"<!-- {part} -->" in page.read_text()), PAGES[-1])
    before, marker, rest = page.read_text().partition(f"<!-- {part} -->")
    _, end, after = rest.partition("<!-- end -->")
    check(bool(end), f"{page} has no place for the table: it needs <!-- {part} --> and <!-- end -->")
    text = table.markdown()
    if table.plot:
        picture = page.with_name(f"performance-{part}.svg")
        picture.write_text(table.plot)
        text = f"![A plot of the table below]({picture.name})\n\n{text}"
    page.write_text(f"{before}{marker}\n\n{text}\n\n{end}{after}")
