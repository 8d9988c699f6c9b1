"""The card as plain HTML, for a notebook that is exported, reopened without its kernel, or untrusted.

Its styles are inline, in colours that read on light and on dark, since an untrusted notebook loses style sheets.
A sanitised export loses those too, and prints as text every tag but a few: there is no `style`, `th` or `br`.
What is left there is laid out by classes of JupyterLab's own.
"""

from __future__ import annotations

import json
import re
import secrets
from html import escape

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
_RULE = "1px solid rgba(125,133,144,0.4)"
_TINT = "background-color:rgba(125,133,144,0.1)"
_PLAIN_CODE = "margin:0;padding:0;background-color:transparent"
_SCROLLING, _SCROLLED = "jp-CodeCell jp-mod-outputsScrolled", "jp-Cell-outputArea"


def new_twin() -> str:
    """A class for one live card and its saved twin to share."""
    return f"ptx-{secrets.token_hex(4)}"


def bundle(code: Json, result: Json, text: str, twin: str = "") -> Json:
    """`twin` is a class of the live card in the next output, to which this one gives way."""
    return _bundle([_status(code["name"], result), _code(code), _results(result)], text, twin)


def program_bundle(program: Json, launches: str, launch: tuple[Json, Json] | None, text: str, twin: str) -> Json:
    """`launches` is HTML, and `launch` the code and the result of the one that is chosen."""
    parts = [_status("program", program), _results({**program, "outputs": []}), launches and _scrolling(launches)]
    if launch is not None:
        parts += [_status(launch[0]["name"], launch[1]), _code(launch[0]), _results(launch[1])]
    return _bundle(parts, text, twin)


def bundle_of(shown: CompiledKernel | Execution) -> Json:
    if isinstance(shown, Execution):
        result = describe_run(shown)
        return _bundle([_status(shown.info.name, result), _results(result)], repr(shown))
    code = describe_code(shown)
    return bundle(code, describe_idle(shown.info, "compiled", ""), f"{shown!r}\n\n{code_text(code)}")


def framed(name: str, state: str, html: str, text: str, twin: str) -> Json:
    """Any HTML, under a status line."""
    status = _status(name, {"facts": [{"tone": "plain", "text": state}]})
    return _bundle([status, _scrolling(html)], text, twin)


def error_bundle(error: Error) -> Json:
    return _bundle([f'<div style="{_PADDED}">{_message(error_message(error))}</div>'], str(error))


def _bundle(parts: list[str], text: str, twin: str = "") -> Json:
    # MathJax would take the `$` of two labels for a formula.
    classes = "ptx-saved tex2jax_ignore mathjax_ignore" + (f" ptx-twin {twin}" if twin else "")
    style = f"border:{_RULE};border-radius:8px;font-size:13px"
    return {"text/html": f'<div class="{classes}" style="{style}">{"".join(parts)}</div>', "text/plain": text}


def switch(twin: str) -> Json:
    """An output that shows nothing, to follow a live card. It hides the card if it is dead, and otherwise its twin."""
    output = ".jp-OutputArea-child"
    hidden = (
        f"{output}:has(.ptx-saved.{twin})+{output}:not(:has(.ptx-card))",
        f"{output}:has(style.{twin})",
        # For other front ends. In JupyterLab, where card.css does this, it would hide a copied notebook's twin too.
        f"body:has(.ptx-card.{twin}) .ptx-saved.{twin}:not(.jp-OutputArea *)",
    )
    style = json.dumps({"className": twin, "textContent": ",".join(hidden) + "{display:none!important}"})
    # A script, because a sanitised export leaves scripts out, but would print a style sheet as text.
    home = '(typeof element === "undefined" ? document.head : element)'
    script = f'{home}.append(Object.assign(document.createElement("style"), {style}));'
    return {"application/javascript": script, "text/plain": ""}


def table(head: list[str], rows: list[list[str]], text_columns: tuple[int, ...] = ()) -> str:
    """The cells are HTML. The first row and the first column are headings."""

    def line(cells: list[str]) -> str:
        sides = ("left" if column in text_columns else "right" for column in range(len(cells)))
        cell = '<td style="padding:2px 8px;white-space:nowrap;text-align:{}">{}</td>'
        return f"<tr>{''.join(cell.format(*pair) for pair in zip(sides, cells, strict=True))}</tr>"

    lines = [[f"<b>{cell}</b>" for cell in head], *([f"<b>{label}</b>", *cells] for label, *cells in rows)]
    style = "margin:0;font-family:monospace;font-size:13px"
    return f'<table style="{style}">{"".join(map(line, lines))}</table>'


def _scrolling(html: str, classes: str = "", style: str = "") -> str:
    inside = f"margin:0;max-height:420px;overflow:auto;resize:none;box-sizing:border-box;{_PADDED}"
    pane = f'<div class="{_SCROLLED}" tabindex="0" style="{inside}">{html}</div>'
    return f'<div class="{classes} {_SCROLLING}" style="min-width:0;{style}">{pane}</div>'


def _pre(html: str, style: str = "") -> str:
    """Without the `code`, an export would set it in a proportional font."""
    plain = f"{_PLAIN_CODE};white-space:pre"
    return f'<pre style="{plain};{style}"><code style="{plain}">{html}</code></pre>'


def _toned(classes: str, tone: str, text: str) -> str:
    glyph, colour = _TONES[tone]
    style = f' style="color:{colour}"' if colour else ""
    return f'<span class="{classes} ptx-{tone}"{style}>{glyph}{escape(text)}</span>'


def _prose(text: str) -> str:
    return re.sub(r"`([^`]+)`", rf'<code style="{_PLAIN_CODE}">\1</code>', escape(text))


def _status(name: str, result: Json) -> str:
    facts = " ".join("\u00b7 " + _toned("ptx-fact", fact["tone"], fact["text"]) for fact in result["facts"])
    style = f"display:block;{_PADDED};{_TINT};border-bottom:{_RULE}"
    return f'<div class="ptx-status" style="{style}"><b class="ptx-name">{escape(name)}</b> {facts}</div>'


def _tokens(tokens: list[str]) -> str:
    return "".join(_token(token[0], escape(token[1:], quote=False)) for token in tokens)


def _token(kind: str, html: str) -> str:
    if kind == PLAIN:
        return html
    style = "" if kind == "l" else f' style="color:{_COLOURS.get(kind, _GREY)}"'
    return f'<span class="ptx-t-{kind}"{style}>{html}</span>'


def _code(code: Json) -> str:
    numbers = [row.get("label") or row["line"] or "" for row in code["rows"]]
    digits = len(str(numbers[-1]))
    lines = []
    for index, row in enumerate(code["rows"]):
        number, text = f"{numbers[index]:>{digits}}  ", escape(text_of(row["tokens"]), quote=False)
        if index >= _HIGHLIGHTED_ROWS:
            lines.append(number + text)
        elif row.get("heading"):
            source = _token("c", f"  (line {row['tag']})") if row.get("tag") else ""
            lines.append(f'<span class="ptx-heading">{_token("c", number)}<b>{text}</b>{source}</span>')
        else:
            lines.append(_token("c", number) + _tokens(row["tokens"]))
    peak = _token("c", f"at most {code['peak']:,} live at once")
    listing = _scrolling(_pre("\n".join(lines)), "ptx-saved-ptx", "flex:7 1 380px")
    registers = f"<b>Registers</b> {peak}{_pre(_registers(code))}"
    registers = _scrolling(registers, "ptx-saved-registers", f"flex:4 1 220px;border-left:{_RULE}")
    return f'<div class="jp-Cell-outputWrapper" style="display:flex;flex-wrap:wrap;margin:0">{listing}{registers}</div>'


def _registers(code: Json) -> str:
    declarations = code["declarations"]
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
                f"c {live_range(each, code)}",
            ]
            lines.append(_tokens(tokens) if len(lines) < _HIGHLIGHTED_ROWS else escape(text_of(tokens)))
    return "\n".join(lines)


def _results(result: Json) -> str:
    parts = [_message(message) for message in result["messages"]]
    if result["stdout"]:
        parts.append(_scrolling(_pre(escape(result["stdout"]))))
    parts += map(_array, result["outputs"])
    if result["notes"]:
        parts.append(_token("c", _prose(" ".join(result["notes"]))))
    if not parts:
        return ""
    blocks = "".join(f'<div style="margin:4px 0">{part}</div>' for part in parts)
    return f'<div class="ptx-rule" style="border-top:{_RULE};{_PADDED}">{blocks}</div>'


def _message(message: Json) -> str:
    label = _toned("ptx-label", message["tone"], message["label"])
    excerpt = _pre(escape(message["excerpt"]), "overflow:auto") if message["excerpt"] else ""
    edge = _TONES[message["tone"]][1] or _GREY
    box = f'class="ptx-message ptx-{message["tone"]}" style="margin:0;padding:4px 8px;border-left:3px solid {edge}"'
    return f"<blockquote {box}><b>{label}</b> {_prose(message['text'])}{excerpt}</blockquote>"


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
    head = ["index" * (output["rows"] == 1), *map(str, range(page["column"], page["column"] + shown)), *more]
    body = table(head, [[label, *cells] for label, cells in rows if cells])
    return (
        f'<b class="ptx-name">{escape(output["name"])}</b> <code style="{_PLAIN_CODE}">{type_}</code> '
        f'{_token("c", summary)}<div style="overflow:auto">{body}</div>'
    )


def _cells(page: Json, row: int, with_expected: bool) -> list[str]:
    cells = []
    for column, marks in enumerate(page["marks"][row]):
        text = "-" if marks & UNWRITTEN else page["actual"][row][column]
        if marks & WRONG:
            expected = f"<div>{_toned('', 'good', page['expected'][row][column])}</div>" if with_expected else ""
            cells.append(f"<b>{_toned('', 'bad', text)}</b>{expected}")
        else:
            cells.append(f"<b>{escape(text)}</b>" if marks & CHANGED else escape(text))
    return cells
