"""A self-contained HTML page."""

import base64
import html

import pandas as pd

_PAGE = """<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>
body {{ font: 15px/1.5 system-ui, sans-serif; max-width: 75rem; margin: 2rem auto; padding: 0 1rem; color: #222; }}
h2 {{ font-size: 1.1rem; margin-top: 2rem; }}
p {{ max-width: 50rem; }}
pre {{ max-width: 50rem; padding: 0.5rem 0.7rem; background: #f4f4f4; white-space: pre-wrap; }}
section {{ overflow-x: auto; }}
table {{ border-collapse: collapse; }}
th, td {{ padding: 0.2rem 0.7rem; border-bottom: 1px solid #ddd; white-space: nowrap; text-align: right; }}
tbody th, .text td, .text th {{ text-align: left; }}
.text td {{ white-space: normal; overflow-wrap: anywhere; }}
img {{ max-width: 100%; }}
</style>
<h1>{title}</h1>
{body}
</html>
"""


class Page:
    """Everything that it is given stays text."""

    def __init__(self, title: str) -> None:
        self._title, self._parts = title, list[str]()

    def heading(self, text: str) -> None:
        self._parts.append(f"<h2>{html.escape(text)}</h2>")

    def paragraph(self, text: str, code: str = "") -> None:
        self._parts.append(f"<p>{html.escape(text)}</p>" + (f"<pre>{html.escape(code)}</pre>" if code else ""))

    def table(self, caption: str, table: pd.DataFrame, is_text: bool = False) -> None:
        self.heading(caption)
        rows = table.to_html(border=0, index_names=False, header=not is_text, classes="text" if is_text else None)
        self._parts.append(f"<section>{rows}</section>")

    def figure(self, caption: str, png: bytes) -> None:
        self.heading(caption)
        source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
        self._parts.append(f'<img alt="{html.escape(caption)}" src="{source}">')

    def __str__(self) -> str:
        return _PAGE.format(title=html.escape(self._title), body="\n".join(self._parts))
