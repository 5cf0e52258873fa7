"""Puts a benchmark's table into a page of the docs, between the marks that carry its name."""

import re
from pathlib import Path

PAGE = Path(__file__).resolve().parent.parent / "docs" / "performance.md"


def publish(name, header, rows, page=PAGE):
    table = "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])
    start, end = f"<!-- {name} -->", f"<!-- end of {name} -->"
    text, found = re.subn(f"{start}.*?{end}", lambda _: f"{start}\n{table}\n{end}", page.read_text(), flags=re.DOTALL)
    if found != 1:
        raise SystemExit(f"{page} needs one pair of the marks {start} and {end}")
    page.write_text(text)
    print(table, flush=True)
