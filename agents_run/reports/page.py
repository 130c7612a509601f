"""A report as one page, which runs no script and loads nothing."""

import html

from markdown_it import MarkdownIt

_PAGE = """\
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
:root {{ color-scheme: light dark; --line: color-mix(in srgb, CanvasText 16%, Canvas); }}
body {{ max-width: 60rem; margin: 2rem auto; padding: 0 1rem; font: 15px/1.5 system-ui, sans-serif; }}
h2 {{ margin-top: 2.5rem; border-bottom: 1px solid var(--line); }}
p, td, h3 {{ overflow-wrap: anywhere; }}
table {{ width: 100%; margin: 1rem 0; border-collapse: collapse; font-variant-numeric: tabular-nums; }}
th, td {{ min-width: 4.5em; padding: 0.3rem 0.6rem; border-bottom: 1px solid var(--line); text-align: left; }}
td {{ vertical-align: top; }}
th[style] {{ width: 7em; }}
pre {{ padding: 0.6rem 0.8rem; border-left: 3px solid var(--line); white-space: pre-wrap; overflow-wrap: anywhere; }}
pre:has(.language-sh) {{ margin: 0.4rem 0; border: 0; border-radius: 6px;
  background: color-mix(in srgb, CanvasText 7%, Canvas); }}
</style>
{body}</html>
"""


def render(title: str, markdown: str) -> str:
    renderer = MarkdownIt("commonmark", {"html": False}).enable("table").disable(["link", "image", "autolink"])
    return _PAGE.format(title=html.escape(title), body=renderer.render(markdown))
