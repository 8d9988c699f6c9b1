"""The card as plain HTML, for a notebook that is exported, reopened without its kernel, or untrusted.

An untrusted notebook loses the style sheet, so the layout is inline, in colours that read on light and on dark.
"""

from __future__ import annotations

import functools
import re
import secrets
from html import escape
from importlib import resources

from ptxlab.base.errors import Error
from ptxlab.launch.result import Execution
from ptxlab.notebook.arrays import CHANGED, UNWRITTEN, WRONG
from ptxlab.notebook.code import code_text, describe_code, live_range
from ptxlab.notebook.highlight import PLAIN, text_of
from ptxlab.notebook.result import Json, describe_idle, describe_run, error_message
from ptxlab.runtime.compiled import CompiledKernel

_HIGHLIGHTED_ROWS = 400  # colour takes eight times the room of the text, in every saved notebook
_COLOURS = {"o": "#9a5fe0", "m": "#9a5fe0", "t": "#12909a", "r": "#2f7fe0", "s": "#2c9447", "n": "#cc6414"}
_GREY = "#7d8590"
_TONES = {
    "good": ("\u2713 ", "#2c9447"),
    "bad": ("\u2717 ", "#e0404a"),
    "warn": ("\u26a0 ", "#b07a10"),
    "plain": ("", ""),
}
_PADDED = "padding:8px 12px"
_RULE = f"1px solid {_GREY}"


def new_twin() -> str:
    """A class for one live card and its saved twin to share."""
    return f"ptx-{secrets.token_hex(4)}"


def bundle(code: Json, result: Json, text: str, twin: str = "") -> Json:
    """`twin` is a class of the live card in the next output, to which this one gives way."""
    return _bundle([_status(code["name"], result), _code(code), _results(result)], text, twin)


def bundle_of(shown: CompiledKernel | Execution) -> Json:
    if isinstance(shown, Execution):
        result = describe_run(shown)
        return _bundle([_status(shown.info.name, result), _results(result)], repr(shown))
    code = describe_code(shown)
    return bundle(code, describe_idle(shown.info, "compiled", ""), f"{shown!r}\n\n{code_text(code)}")


def framed(name: str, state: str, html: str, text: str, twin: str) -> Json:
    """Any HTML, under a status line."""
    status = _status(name, {"facts": [{"tone": "plain", "text": state}]})
    return _bundle([status, f'<div style="{_PADDED}">{html}</div>'], text, twin)


def error_bundle(error: Error) -> Json:
    return _bundle([f'<div style="{_PADDED}">{_message(error_message(error))}</div>'], str(error))


def _bundle(parts: list[str], text: str, twin: str = "") -> Json:
    # MathJax would take the `$` of two labels for a formula.
    classes = "ptx-saved tex2jax_ignore mathjax_ignore" + (f" ptx-twin {twin}" if twin else "")
    # For front ends whose outputs the style sheet does not know. In JupyterLab it would hide a copied notebook's too.
    give_way = f"body:has(.ptx-card.{twin}) .ptx-saved.{twin}:not(.jp-OutputArea *){{display:none}}" if twin else ""
    html = f'<style>{_style_sheet()}{give_way}</style><div class="{classes}">{"".join(parts)}</div>'
    return {"text/html": html, "text/plain": text}


@functools.cache
def _style_sheet() -> str:
    return (resources.files(__package__) / "static/saved.css").read_text("utf-8").strip()


def _toned(classes: str, tone: str, text: str) -> str:
    glyph, colour = _TONES[tone]
    style = f' style="color:{colour}"' if colour else ""
    return f'<span class="{classes} ptx-{tone}"{style}>{glyph}{escape(text)}</span>'


def _prose(text: str) -> str:
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(text))


def _status(name: str, result: Json) -> str:
    facts = " ".join(_toned("ptx-fact", fact["tone"], fact["text"]) for fact in result["facts"])
    style = "display:flex;flex-wrap:wrap;align-items:baseline;gap:2px 14px"
    return f'<div class="ptx-status" style="{style}"><b class="ptx-name">{escape(name)}</b> {facts}</div>'


def _tokens(tokens: list[str]) -> str:
    return "".join(_token(token[0], escape(token[1:], quote=False)) for token in tokens)


def _token(kind: str, html: str) -> str:
    if kind == PLAIN:
        return html
    style = "" if kind == "l" else f' style="color:{_COLOURS.get(kind, _GREY)}"'
    return f'<span class="ptx-t-{kind}"{style}>{html}</span>'


def _code(code: Json) -> str:
    digits = len(str(code["rows"][-1]["line"]))
    lines = []
    for index, row in enumerate(code["rows"]):
        number, text = f"{row['line'] or '':>{digits}}  ", escape(text_of(row["tokens"]), quote=False)
        if index >= _HIGHLIGHTED_ROWS:
            lines.append(number + text)
        elif row.get("heading"):
            source = _token("c", f"  (line {row['source']})") if row.get("source") else ""
            lines.append(f'<span class="ptx-heading">{_token("c", number)}<b>{text}</b>{source}</span>')
        else:
            lines.append(_token("c", number) + _tokens(row["tokens"]))
    listing = "\n".join(lines)
    pane = f"min-width:0;max-height:420px;overflow:auto;{_PADDED}"
    peak = _token("c", f"at most {code['peak']:,} live at once")
    return (
        '<div style="display:flex;flex-wrap:wrap">'
        f'<div class="ptx-saved-ptx" tabindex="0" style="flex:7 1 380px;{pane}">'
        f'<pre style="white-space:pre">{listing}</pre></div>'
        f'<div class="ptx-saved-registers ptx-rule" tabindex="0" style="flex:4 1 220px;border-left:{_RULE};{pane}">'
        f'<b>Registers</b> {peak}<pre style="white-space:pre">{_registers(code["declarations"])}</pre></div></div>'
    )


def _registers(declarations: list[Json]) -> str:
    registers = [register for declaration in declarations for register in declaration["registers"]]
    name, variable = (max((len(register[key]) for register in registers), default=0) for key in ("name", "variable"))
    lines = []
    for declaration in declarations:
        lines.append(f'<span class="ptx-heading">{_tokens(declaration["tokens"])}</span>')
        for each in declaration["registers"]:
            tokens = [
                f"r  {each['name']:{name}}",
                f"t {each['type']:4}",
                f"  {each['variable']:{variable}}",
                f"c {live_range(each)}",
            ]
            lines.append(_tokens(tokens) if len(lines) < _HIGHLIGHTED_ROWS else escape(text_of(tokens)))
    return "\n".join(lines)


def _results(result: Json) -> str:
    parts = [_message(message) for message in result["messages"]]
    if result["stdout"]:
        parts.append(f'<pre style="max-height:160px;overflow:auto">{escape(result["stdout"])}</pre>')
    parts += map(_array, result["outputs"])
    if result["notes"]:
        parts.append(_token("c", _prose(" ".join(result["notes"]))))
    if not parts:
        return ""
    blocks = "".join(f'<div style="margin:4px 0">{part}</div>' for part in parts)
    return f'<div class="ptx-rule" style="border-top:{_RULE};{_PADDED}">{blocks}</div>'


def _message(message: Json) -> str:
    label = _toned("ptx-label", message["tone"], message["label"])
    excerpt = f"<pre>{escape(message['excerpt'])}</pre>" if message["excerpt"] else ""
    return f'<div class="ptx-message ptx-{message["tone"]}">{label} {_prose(message["text"])}{excerpt}</div>'


def _array(output: Json) -> str:
    page = output["page"]
    changed = "changed" if output["unwritten"] is None else "written"
    counts = {changed: output["changed"], "never written (-)": output["unwritten"], "wrong": output["wrong"]}
    summary = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count or what == changed)
    type_ = _token("t", escape(f"{output['type']}[{', '.join(map(str, output['shape']))}]"))
    shown = len(page["actual"][0])
    if output["rows"] > 1:
        rows = [(label, _cells(page, row, True)) for row, label in enumerate(page["rowLabels"])]
        rows += [("\u22ee", [""])] * (page["row"] + len(rows) < output["rows"])
    else:
        texts = {
            key: page[key] and [_token("c", escape(text)) for text in page[key][0]] for key in ("before", "expected")
        }
        actual = "after" if page["before"] else "value", _cells(page, 0, False)
        rows = [("before", texts["before"]), actual, ("expected", texts["expected"])]
    more = ["\u2026"] if page["column"] + shown < output["columns"] else []
    head = "".join(f"<th>{index}</th>" for index in ["", *range(page["column"], page["column"] + shown), *more])
    body = "".join(f"<tr><th>{label}</th><td>{'</td><td>'.join(cells)}</td></tr>" for label, cells in rows if cells)
    return (
        f'<b class="ptx-name">{escape(output["name"])}</b> <code>{type_}</code> {_token("c", summary)}'
        f'<div style="overflow:auto"><table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>'
    )


def _cells(page: Json, row: int, with_expected: bool) -> list[str]:
    cells = []
    for column, marks in enumerate(page["marks"][row]):
        text = "-" if marks & UNWRITTEN else page["actual"][row][column]
        if marks & WRONG:
            expected = "<br>" + _toned("", "good", page["expected"][row][column]) if with_expected else ""
            cells.append(f"<b>{_toned('', 'bad', text)}</b>{expected}")
        else:
            cells.append(f"<b>{escape(text)}</b>" if marks & CHANGED else escape(text))
    return cells
