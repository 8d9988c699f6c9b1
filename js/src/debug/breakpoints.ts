import { button, h, onKeys, put, span } from "../dom";
import type { Row } from "../protocol";
import type { Breakpoint } from "./protocol";

/** The breakpoints, each with a box for its condition. */
export class Breakpoints {
  readonly element = h("div", "ptx-breakpoints");
  list: Breakpoint[] = [];

  constructor(
    private readonly changed: () => void,
    private readonly run: () => void,
    private readonly shown: (breakpoint: Breakpoint) => number,
  ) {
    this.draw();
  }

  /** On a heading it is a breakpoint on that source line, wherever its instructions are. */
  toggle(row: Row): void {
    const line = row.heading ? row.source : row.mnemonic ? row.line : null;
    if (!line) return;
    const isSource = Boolean(row.heading);
    const others = this.list.filter((each) => each.line !== line || each.isSource !== isSource);
    this.set(others.length < this.list.length ? others : [...others, { line, isSource, when: "" }]);
  }

  /** The PTX lines to mark. */
  lines(rows: Row[]): Set<number | null> {
    const marked = this.list.flatMap(({ line, isSource }) => {
      if (!isSource) return [line];
      // A heading of CUDA C++ is not a line of the PTX.
      return rows.flatMap((row, at) => (row.source === line ? [row.line ?? rows[at + 1]?.line ?? null] : []));
    });
    return new Set(marked);
  }

  set(list: Breakpoint[]): void {
    this.list = list;
    this.draw();
    this.changed();
  }

  private draw(): void {
    const hint = span("ptx-hint", "Click a line, or press Enter on it, to set a breakpoint.");
    put(this.element, ...(this.list.length ? this.list.map((each) => this.chip(each)) : [hint]));
  }

  private chip(breakpoint: Breakpoint): HTMLElement {
    const name = `${breakpoint.isSource ? "line" : "PTX"} ${this.shown(breakpoint)}`;
    const when = h("input", "ptx-index", {
      type: "text",
      placeholder: "if, such as i == 37",
      spellcheck: "false",
      value: breakpoint.when,
      "aria-label": `Condition at ${name}`,
    });
    when.addEventListener("input", () => {
      breakpoint.when = when.value;
    });
    onKeys(when, { Enter: this.run });
    const remove = () => this.set(this.list.filter((each) => each !== breakpoint));
    return span("ptx-breakpoint", name, when, button("×", remove, `Remove the breakpoint at ${name}`));
  }
}
