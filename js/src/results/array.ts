import type { Channel } from "../channel";
import { button, clamp, count, h, onCommit, onKeys, percent, prose, put, span, widthInEms } from "../dom";
import type { Output, Page, Radix } from "../protocol";
import { parseIndex } from "./indices";
import { drawPicture, type Place } from "./picture";
import { describeElement, drawTable, layOut } from "./table";

const RADIXES: Radix[] = ["dec", "hex", "bits"];

/** One written array: a picture of all of it, and a table of the page that the cursor is on. */
export class ArrayView {
  readonly element = h("div", "ptx-array");
  private readonly summary = span("ptx-summary");
  private readonly picture = h("div", "ptx-picture");
  private readonly frame = h("div", "ptx-frame");
  private readonly table = h("div", "ptx-table", { tabindex: 0, role: "group" });
  private readonly detail = h("span", "ptx-detail", { "aria-live": "polite" });
  private readonly radixes = RADIXES.map((radix) => button(radix, () => this.turnTo(this.page, radix)));
  private readonly fetch: (params: { name: string; radix: Radix } & Place) => void;
  private readonly nextWrong: HTMLElement;
  private output!: Output;
  private page!: Page;
  private cursor: Place = { row: 0, column: 0 };
  private isSeeking = false;
  private columns = 1;
  private across = 1;
  private width = 0;

  constructor(
    channel: Channel,
    private readonly choose: (index: number) => void,
    /** In the debugger's pane, which is low, and where a step changes few elements. */
    private readonly isMemory = false,
  ) {
    this.fetch = channel.latest(
      isMemory ? "debugPage" : "page",
      (page) => this.showPage(page),
      (message) => put(this.detail, message),
    );
    const seekWrong = channel.latest(
      "nextWrong",
      ([row, column]) => this.moveTo({ row, column }),
      (message) => put(this.detail, message),
    );
    this.nextWrong = button("next wrong", () => seekWrong({ name: this.output.name, ...this.cursor }));
    put(
      this.element,
      h("div", "ptx-array-head", {}, this.summary, h("span", "ptx-segments", { role: "group" }, ...this.radixes)),
      h("div", "ptx-array-body", {}, this.picture, this.table),
      h("div", "ptx-array-foot", {}, this.detail, this.pager()),
    );
    this.listen();
    new ResizeObserver(() => {
      this.width = widthInEms(this.table);
      if (this.width && this.page) this.showPage(this.page);
    }).observe(this.table);
  }

  show(output: Output): void {
    const start = this.output ? null : output.firstWrong;
    if (start) this.cursor = { row: start[0], column: start[1] };
    this.isSeeking = start !== null;
    this.output = output;
    this.element.dataset.array = output.name;
    this.element.classList.toggle("ptx-matrix", output.rows > 1);
    this.table.ariaLabel = `Elements of ${output.name}; the arrow keys move through them`;
    put(this.summary, ...this.describe(output));
    this.element.classList.toggle("ptx-single", output.rows * output.columns === 1);
    put(this.picture, ...drawPicture(output, this.frame));
    this.showPage(output.page);
  }

  private describe({ name, type, shape, changed, unwritten, wrong, firstWrong }: Output) {
    const toWrong = ([row, column]: [number, number]) => {
      const element = button(`✗ ${count(wrong)} wrong`, () => this.moveTo({ row, column }));
      return Object.assign(element, { className: "ptx-button ptx-bad", title: "Go to the first" });
    };
    return [
      span("ptx-name", name),
      span("ptx-type", `${type}[${shape.join(", ")}]`),
      span("ptx-key ptx-key-changed", `${count(changed)} ${unwritten === null ? "changed" : "written"}`),
      unwritten ? span("ptx-key ptx-key-unwritten", `${count(unwritten)} never written`) : null,
      firstWrong && toWrong(firstWrong),
      wrong > 1 && this.nextWrong,
    ];
  }

  private showPage(page: Page): void {
    const { output } = this;
    this.page = page;
    const tabled = this.isMemory ? { ...page, before: null } : page;
    const layout = layOut(output, tabled, this.width, this.isMemory ? 6 : 9);
    ({ columns: this.columns, across: this.across } = layout);
    // Wider numbers leave room for fewer columns, which may cut off the one that was asked for.
    this.isSeeking &&= this.cursor.column >= page.column + this.columns;
    if (!this.isSeeking) {
      this.cursor = {
        row: clamp(this.cursor.row, page.row, page.row + page.actual.length - 1),
        column: clamp(this.cursor.column, page.column, page.column + this.columns - 1),
      };
    } else if (this.width) this.turnTo({ row: page.row, column: this.cursor.column - this.columns + 1 });
    put(this.table, drawTable(tabled, layout, this.cursor, output.rows > 1));
    put(this.detail, !this.isSeeking && describeElement(output.name, page, this.cursor));
    this.radixes.forEach((element, at) => {
      element.ariaPressed = String(RADIXES[at] === page.radix);
    });
    this.element.classList.toggle("ptx-whole", this.columns * page.actual.length === output.rows * output.columns);
    Object.assign(this.frame.style, {
      left: percent(page.column, output.columns),
      width: percent(this.columns, output.columns),
      top: percent(page.row, output.rows),
      height: percent(page.actual.length, output.rows),
    });
  }

  private turnTo({ row, column }: Place, radix = this.page.radix): void {
    this.fetch({ name: this.output.name, row, column: Math.min(column, this.output.columns - this.columns), radix });
  }

  moveTo(place: Place): void {
    const { page, output } = this;
    const row = clamp(place.row, 0, output.rows - 1);
    const column = clamp(place.column, 0, output.columns - 1);
    this.cursor = { row, column };
    const corner = {
      row: scroll(page.row, page.actual.length, row),
      column: scroll(page.column, this.columns, column),
    };
    this.isSeeking = corner.row !== page.row || corner.column !== page.column;
    if (this.isSeeking) this.turnTo(corner);
    else this.showPage(page);
  }

  /** To the next or the previous page, in reading order. */
  private turn(by: 1 | -1): void {
    const { page, output } = this;
    const rows = page.actual.length;
    const atEdge = by > 0 ? page.column + this.columns >= output.columns : page.column === 0;
    const atEnd = by > 0 ? page.row + rows >= output.rows : page.row === 0;
    if (!atEdge) this.turnTo({ row: page.row, column: page.column + by * this.columns });
    else if (!atEnd) this.turnTo({ row: page.row + by * rows, column: by > 0 ? 0 : output.columns - this.columns });
  }

  private pager(): HTMLElement {
    const index = h("input", "ptx-index", { type: "text", placeholder: "index", "aria-label": "Go to an index" });
    onCommit(index, () => {
      const { name, shape, columns } = this.output;
      const found = index.value.trim() ? parseIndex(index.value, name, shape) : "";
      if (typeof found === "number") this.moveTo({ row: Math.floor(found / columns), column: found % columns });
      else put(this.detail, ...prose(found));
      index.ariaInvalid = String(typeof found === "string" && found !== "");
    });
    const back = button("‹", () => this.turn(-1), "Previous page");
    const forward = button("›", () => this.turn(1), "Next page");
    return span("ptx-pager", back, index, forward);
  }

  private listen(): void {
    const by = (rows: number, columns: number) => () =>
      this.moveTo({ row: this.cursor.row + rows, column: this.cursor.column + columns });
    const down = (lines: number) => () => (this.output.rows > 1 ? by(lines, 0) : by(0, lines * this.across))();
    const choose = () => this.choose(this.cursor.row * this.output.columns + this.cursor.column);
    onKeys(this.table, {
      ArrowLeft: by(0, -1),
      ArrowRight: by(0, 1),
      ArrowUp: down(-1),
      ArrowDown: down(1),
      Home: by(-Infinity, -Infinity),
      End: by(Infinity, Infinity),
      PageUp: () => this.turn(-1),
      PageDown: () => this.turn(1),
      Enter: choose,
    });
    this.table.addEventListener("click", (event) => {
      const cell = (event.target as Element).closest<HTMLElement>("[data-column]");
      if (!cell) return;
      this.moveTo({ row: Number(cell.dataset.row), column: Number(cell.dataset.column) });
      choose();
    });
    this.picture.addEventListener("click", (event) => {
      const box = (this.frame.parentElement as HTMLElement).getBoundingClientRect();
      const row = Math.floor(((event.clientY - box.top) / box.height) * this.output.rows);
      this.moveTo({ row, column: Math.floor(((event.clientX - box.left) / box.width) * this.output.columns) });
    });
  }
}

/** Where a window must start to hold `target`: it slides for a step past its edge, and jumps for anything further. */
function scroll(start: number, length: number, target: number): number {
  if (target === start + length) return start + 1;
  return target >= start && target < start + length ? start : target;
}
