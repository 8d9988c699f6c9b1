import { h, percent, span, tokens, widest } from "../dom";
import { VirtualList } from "../parts/virtual-list";
import type { Code, Declaration, Register } from "../protocol";

const WIDEST_COLUMN = 14;

type Entry = Declaration | Register;

export function isRegister(entry: Entry | null): entry is Register {
  return entry !== null && "name" in entry;
}

/** Each `.reg` line, then its registers with their live ranges. */
export class RegisterList extends VirtualList<Entry> {
  private range: [number, number] = [0, 0];
  private linesAbove = 0;
  private roles = new Map<Register, string>();

  constructor() {
    super("Registers", (entry) =>
      isRegister(entry) ? registerRow(entry, this.range, this.linesAbove) : declarationRow(entry),
    );
    this.element.classList.add("ptx-registers");
    this.decorate = (row, entry) => {
      row.dataset.marks = (isRegister(entry) && this.roles.get(entry)) || "";
    };
  }

  show(code: Code): void {
    this.range = code.span;
    this.linesAbove = code.linesAbove.ptx;
    const entries = code.declarations.flatMap((declaration): Entry[] => [declaration, ...declaration.registers]);
    const fit = (column: string, text: (register: Register) => string) => {
      const characters = Math.min(WIDEST_COLUMN, widest(entries.filter(isRegister).map(text)));
      this.element.style.setProperty(`--ptx-${column}`, `${characters}ch`);
    };
    fit("name", (register) => register.name);
    fit("variable", (register) => register.variable);
    fit("range", (register) => rangeText(register, this.linesAbove));
    this.setItems(entries);
  }

  /** Gives some registers a role: "chosen", "write" or "read". */
  light(roles: Map<Register, string>): void {
    this.roles = roles;
    this.refresh();
  }
}

function rangeText({ live }: Register, above: number): string {
  const [first, last] = [live[0]?.[0], live.at(-1)?.[1]];
  if (first === undefined || last === undefined) return "unused";
  return first === last ? String(first + above) : `${first + above}–${last + above}`;
}

function declarationRow(declaration: Declaration): HTMLElement {
  return h("div", "ptx-declaration", {}, span("ptx-text", ...tokens(declaration.tokens)));
}

function registerRow(register: Register, [first, last]: [number, number], above: number): HTMLElement {
  const lines = last - first + 1;
  const bars = register.live.map(([from, to]) =>
    h("i", "", { style: `left:${percent(from - first, lines)};width:${percent(to - from + 1, lines)}` }),
  );
  return h(
    "div",
    "ptx-register",
    { "data-register": register.name },
    span("ptx-t-r", register.name),
    span("ptx-t-t", register.type),
    h("span", "ptx-variable", { title: register.variable }, register.variable),
    span("ptx-track", ...bars),
    span("ptx-range", rangeText(register, above)),
  );
}
