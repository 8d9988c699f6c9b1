import { type Child, h, onKeys, span } from "../dom";

export const HUES = 8;

export interface Square<T> {
  item: T;
  row: number;
  column: number;
  width: number;
  hue: number;
  text: string;
}

/** Grids of coloured squares. Pointing at one, or moving to it with the arrow keys, lights its relatives. */
export class Grids<T> {
  readonly element = h("div", "ptx-grids", { tabindex: 0, role: "group" });
  private readonly squares = new Map<HTMLElement, Square<T>>();
  private current: HTMLElement | null = null;

  constructor(
    label: string,
    private readonly areRelated: (a: T, b: T) => boolean,
    private readonly tell: (item: T | null) => void,
  ) {
    this.element.ariaLabel = `${label}; the arrow keys move through it`;
    this.element.addEventListener("pointerover", ({ target }) => {
      if (this.squares.has(target as HTMLElement)) this.point(target as HTMLElement);
    });
    this.element.addEventListener("pointerleave", () => this.point(null));
    onKeys(this.element, {
      ArrowLeft: () => this.move(0, -1),
      ArrowRight: () => this.move(0, 1),
      ArrowUp: () => this.move(-1, 0),
      ArrowDown: () => this.move(1, 0),
    });
  }

  /** `columns` has a label for each, which may be empty. `ems` is the least width of one. */
  add(title: Child, rows: string[], columns: string[], ems: number, squares: Square<T>[]): void {
    const at = (row: number, column: number, width = 1) => `grid-area:${row + 2}/${column + 2}/span 1/span ${width}`;
    const drawn = squares.map((square) => {
      const style = `${at(square.row, square.column, square.width)};--ptx-hue:${square.hue % HUES}`;
      const element = h("span", "ptx-square", { style }, square.text);
      this.squares.set(element, square);
      return element;
    });
    const grid = h(
      "div",
      "ptx-grid",
      { style: `grid-template-columns:auto repeat(${columns.length},minmax(${ems}em,${1.4 * ems}em))` },
      ...columns.map((text, column) => text && h("span", "ptx-grid-label", { style: at(-1, column) }, text)),
      ...rows.map((text, row) => h("span", "ptx-grid-label ptx-grid-side", { style: at(row, -1) }, text)),
      ...drawn,
    );
    this.element.append(h("figure", "", {}, title && h("figcaption", "", {}, title), grid));
  }

  private point(element: HTMLElement | null): void {
    this.current = element;
    const item = element && (this.squares.get(element) as Square<T>).item;
    this.element.classList.toggle("ptx-pointed", item !== null);
    for (const [each, square] of this.squares) {
      each.classList.toggle("ptx-related", item !== null && this.areRelated(item, square.item));
      each.classList.toggle("ptx-at", square.item === item);
    }
    this.tell(item);
  }

  /** Past the edge of a grid, it goes on in the next. */
  private move(down: number, across: number): void {
    const all = [...this.squares];
    const here = this.current && this.squares.get(this.current);
    let next = all[0];
    if (here) {
      const column = here.column + (across > 0 ? here.width : across);
      const covers = (square: Square<T>) =>
        square.row === here.row + down && square.column <= column && column < square.column + square.width;
      const own = all.filter(([each]) => each.parentElement === this.current?.parentElement);
      const beyond =
        down + across > 0 ? all.indexOf(own.at(-1) as (typeof all)[0]) + 1 : all.indexOf(own[0] as (typeof all)[0]) - 1;
      next = own.find(([, square]) => covers(square)) ?? all[beyond];
    }
    if (!next) return;
    this.point(next[0]);
    next[0].scrollIntoView({ block: "nearest", inline: "nearest" });
  }
}

export function swatch(hue: number, text: string): HTMLElement {
  return span("", h("i", "ptx-square", { style: `--ptx-hue:${hue % HUES}` }), text);
}

export function numbers(length: number, label: (index: number) => string | number): string[] {
  return Array.from({ length }, (_, index) => String(label(index)));
}
