import { CHARACTER_EM, h, put, span, widest, widthInEms } from "../dom";
import { has, type LaneRow, type Moment } from "./protocol";

const FEWEST_CHARACTERS = 4;
const LONGEST_NAME = 18;
/** The size of the text in the cells of a whole warp. */
const SMALL = 0.74;

/** A row for each register and a column for each lane. The chosen lane's exact value stays in sight. */
export class LaneTable {
  readonly element = h("div", "ptx-lane-table", { tabindex: 0, role: "group", "aria-label": "Values in each lane" });
  /** Whole values, which may need scrolling, in place of short ones that let all the lanes fit. */
  isExact = false;
  private revealed = -1;
  private width = 0;
  private redraw = () => {};

  constructor(choose: (lane: number) => void, explain: (name: string) => void) {
    this.element.addEventListener("click", (event) => {
      const cell = (event.target as Element).closest<HTMLElement>("[data-lane]");
      if (cell) choose(Number(cell.dataset.lane));
      const asked = (event.target as Element).closest<HTMLElement>("[data-why]")?.dataset.why;
      if (asked) explain(asked);
    });
    new ResizeObserver(() => {
      if (widthInEms(this.element) !== this.width) requestAnimationFrame(this.redraw);
    }).observe(this.element);
  }

  show(moment: Moment, chosen: number): void {
    this.redraw = () => this.show(moment, chosen);
    this.width = widthInEms(this.element);
    const { threads, rows } = moment;
    const state = (lane: number) =>
      [
        lane === chosen && "ptx-chosen",
        moment.ptxLine !== null && !has(moment.active, lane) && "ptx-inactive",
        has(moment.active & ~moment.enabled, lane) && "ptx-guarded",
      ]
        .filter(Boolean)
        .join(" ");
    const heads = threads.map((title, lane) =>
      h("th", state(lane), { scope: "col", "data-lane": lane, title }, String(lane)),
    );
    const corner = h("th", "", {}, span("ptx-lane-name", span(""), span(""), span("ptx-exact", `lane ${chosen}`)));
    const { texts, style } = this.layOut(rows, threads.length, chosen);
    const body = rows.map((row, at) => drawRow(row, texts[at] ?? [], chosen, state));
    const table = h(
      "table",
      "",
      { style },
      h("thead", "", {}, h("tr", "", {}, corner, ...heads)),
      h("tbody", "", {}, ...body),
    );
    put(this.element, table, rows.length === 0 && h("p", "ptx-notice", {}, "Nothing has a value yet."));
    this.reveal(heads[chosen], corner, chosen);
  }

  /** The labels get the room that they need, and the lanes share the rest. Widths are in characters. */
  private layOut(rows: LaneRow[], lanes: number, chosen: number): { texts: string[][]; style: string } {
    const name = 2 + Math.min(LONGEST_NAME, widest(rows.map((row) => `${row.name} ${row.variable}`.trim())));
    const head = name + 7 + widest(["lane 31", ...rows.map((row) => row.values[chosen] ?? "")]);
    const scale = lanes > 16 ? SMALL : 1;
    const room = Math.floor((this.width / CHARACTER_EM - head) / lanes / scale - 0.5);
    const spell = (value: string, type: string) =>
      this.isExact ? value : shorten(value, type, Math.max(FEWEST_CHARACTERS, room));
    const texts = rows.map((row) => row.values.slice(0, lanes).map((value) => spell(value, row.type)));
    const cell = widest(["31", ...texts.flat()]);
    const total = (characters: number) => `${head + lanes * scale * characters}ch`;
    const sizes = `--ptx-name:${name}ch;--ptx-head:${head}ch;--ptx-scale:${scale}em`;
    return { texts, style: `${sizes};width:clamp(${total(cell + 0.4)},100%,${total(cell + 5)})` };
  }

  private reveal(head: HTMLElement | undefined, corner: HTMLElement, lane: number): void {
    const { element } = this;
    if (!head || lane === this.revealed || !element.clientWidth) return;
    this.revealed = lane;
    const left = head.offsetLeft - corner.offsetWidth;
    const room = element.clientWidth - corner.offsetWidth - head.offsetWidth;
    if (left < element.scrollLeft || left > element.scrollLeft + room) element.scrollLeft = left - room / 2;
  }
}

function drawRow(row: LaneRow, texts: string[], chosen: number, state: (lane: number) => string): HTMLElement {
  const name = span(row.name.startsWith("%") ? "ptx-t-r" : "ptx-variable", row.name);
  const exact = row.values[chosen] || "–";
  const why = `Why is ${row.name} ${row.values[chosen] || "unset"} in lane ${chosen}?`;
  const label = span(
    "ptx-lane-name",
    span("", name, row.variable && span("ptx-variable", ` ${row.variable}`)),
    span("ptx-t-t", row.type),
    h("button", "ptx-exact", { type: "button", "data-why": row.name, title: why, "aria-label": why }, exact),
  );
  const cells = texts.map((text, lane) => {
    const value = row.values[lane] ?? "";
    const isRounded = row.type.includes("f") && !Object.is(Number(text.replace("k", "e3")), Number(value));
    const classes = state(lane) + (row.changed[lane] ? " ptx-changed" : "") + (isRounded ? " ptx-rounded" : "");
    return h("td", classes, { "data-lane": lane, title: value || "not set" }, text || "–");
  });
  const head = h("th", "", { scope: "row", title: `${row.name} ${row.variable}` }, label);
  return h("tr", row.isRead ? "ptx-is-read" : "", { "data-name": row.name }, head, ...cells);
}

/** Floats are rounded. Of an integer the last digits stay, since those are what differs from lane to lane. */
function shorten(value: string, type: string, room: number): string {
  if (type === "pred") return value.slice(0, 1);
  const plain = value.replace(/\.0$/, "");
  if (plain.length <= room) return plain;
  const sign = value[0] === "-" ? "-" : "";
  if (!type.includes("f")) return `${sign}…${value.slice(sign.length + 1 - room)}`;
  const number = Number(value);
  const spellings = Array.from({ length: room }, (_, dropped) => room - dropped).flatMap((digits) => [
    String(Number(number.toPrecision(digits))).replace(/^(-?)0\./, "$1."),
    Math.abs(number) >= 1000 ? `${Number((number / 1000).toPrecision(digits))}k` : value,
    number.toExponential(digits - 1).replace("+", ""),
  ]);
  return spellings.find((text) => text.length <= room) ?? (spellings.at(-1) as string);
}
