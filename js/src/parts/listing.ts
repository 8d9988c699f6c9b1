import { h, span, tokens, widest } from "../dom";
import type { Row } from "../protocol";
import { VirtualList } from "./virtual-list";

/** How one line stands out. `glyph` goes in the margin, so that colour is never the only signal. */
export interface Mark {
  className: string;
  glyph?: string;
  /** A register to light within the line. */
  register?: string;
}

/** Marks by PTX line. */
export type Layer = (line: number) => Mark | null;

/** An extra column left of the code, `width` characters wide. */
export interface Column {
  width: number;
  cell: (row: Row) => Node | null;
}

const MARGIN = 5;
const CONTEXT = 3;
const SOURCE_TAG = 8;

/** Highlighted code with line numbers, and layers of marks that are set independently of each other. */
export class Listing extends VirtualList<Row> {
  private readonly layers = new Map<string, Layer>();

  constructor(
    label: string,
    private readonly column?: Column,
  ) {
    super(label, (row) => buildRow(row, column));
    this.element.classList.add("ptx-listing");
    this.decorate = (element, row) => this.mark(element, row);
  }

  show(rows: Row[]): void {
    const digits = widest(rows.map(labelOf));
    const text = rows.reduce((most, row) => Math.max(most, lengthOf(row)), 0);
    this.element.style.setProperty("--ptx-digits", String(digits));
    this.setItems(rows, digits + text + MARGIN + (this.column?.width ?? 0));
  }

  /** Where layers give one line two glyphs, the layer that was set last wins. */
  setLayer(name: string, layer: Layer | null): void {
    this.layers.delete(name);
    if (layer) this.layers.set(name, layer);
    this.refresh();
  }

  /** Scrolls a line into sight, with a few of its neighbours on both sides. */
  revealLine(line: number): void {
    const index = this.indexOf(line);
    this.reveal(Math.min(index + CONTEXT, this.items.length - 1));
    this.reveal(Math.max(index - CONTEXT, 0));
  }

  indexOf(line: number): number {
    return this.items.findIndex((row) => row.line === line);
  }

  private mark(element: HTMLElement, { line }: Row): void {
    const marks = line === null ? [] : [...this.layers.values()].flatMap((layer) => layer(line) ?? []);
    element.dataset.marks = marks.map((mark) => mark.className).join(" ");
    (element.querySelector(".ptx-glyph") as HTMLElement).dataset.glyph = marks.findLast((m) => m.glyph)?.glyph ?? "";
    for (const token of element.querySelectorAll(".ptx-t-r")) {
      const lit = marks.some((mark) => mark.register === token.textContent);
      token.classList.toggle("ptx-lit", lit);
    }
  }
}

function labelOf(row: Row): string {
  return row.label ?? String(row.line ?? "");
}

function lengthOf({ tokens, source }: Row): number {
  return tokens.reduce((sum, token) => sum + token.length - 1, source ? SOURCE_TAG : 0);
}

function buildRow(row: Row, column?: Column): HTMLElement {
  const cell = column ? h("span", "ptx-column", { style: `width:${column.width}ch` }, column.cell(row)) : null;
  return h(
    "div",
    row.heading ? "ptx-heading" : "",
    { "data-line": row.line ?? undefined, "data-source": row.tag },
    span("ptx-number", labelOf(row)),
    cell,
    span("ptx-glyph"),
    span("ptx-text", ...tokens(row.tokens)),
  );
}
