import { h, prose, put, span } from "../dom";
import { VirtualList } from "../parts/virtual-list";
import type { Why, WhyLink } from "./protocol";

const DEEPEST = 14;
const HINT = "Click an element of an array, or press Enter on it, to see where its value came from.";

/** The instructions behind a value. Each row used the next at its own depth, and the branches indented under it. */
export class WhyPane {
  readonly list = new VirtualList<WhyLink>("Instructions behind the value", (link) =>
    drawLink({ ...link, line: this.shown(link.line) }),
  );
  readonly summary = h("span", "ptx-why-summary");

  constructor(
    visit: (index: number) => void,
    private readonly shown: (line: number) => number,
  ) {
    this.list.element.classList.add("ptx-why");
    this.list.onChoose = (link) => visit(this.list.items.indexOf(link));
    this.show(null);
  }

  show(why: Why | null): void {
    put(this.summary, ...(why ? prose(why.summary) : [span("ptx-hint", HINT)]));
    this.list.setItems(why?.links ?? []);
    if (why?.links.length) this.list.moveCursor(0);
  }
}

function drawLink({ depth, opens, result, instruction, line, who }: WhyLink): HTMLElement {
  const indent = "│ ".repeat(Math.max(0, Math.min(depth, DEEPEST) - Number(opens))) + (opens ? "├ " : "");
  return h(
    "div",
    "ptx-link",
    { title: [result, instruction, who].join("\n") },
    span("", span("ptx-t-c", indent), result),
    span("ptx-t-m", instruction),
    span("ptx-t-c", `line ${line}`),
    span("ptx-t-c", who),
  );
}
