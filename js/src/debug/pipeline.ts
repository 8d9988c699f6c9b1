import { button, clamp, count, h, percent, prose, put, span } from "../dom";
import type { Command, Mark, Pipeline } from "./protocol";

const KEYS: Partial<Record<Mark["kind"], string>> = {
  fill: "copy in",
  drain: "copy out",
  product: "product",
  read: "threads read",
  write: "threads write",
  wait: "wait",
  arrive: "arrival or bytes",
  barrier: "barrier",
};
const HINT = "Order, not duration: work is drawn until a wait proves it done. Click to go there.";

/** A block's warps, stages and mbarriers down, and its events across. */
export class PipelineChart {
  private readonly keys = span("ptx-pipeline-keys");
  private readonly range = span("ptx-hint");
  private readonly chart = h("div", "ptx-pipeline-chart");
  private readonly help = h("div", "ptx-pipeline-help", { "aria-live": "polite" });
  readonly element = h("section", "ptx-pipeline", { "aria-label": "Pipeline", hidden: "" });
  private hint = HINT;

  constructor(
    private readonly send: (command: Command) => void,
    private readonly shown: (line: number) => number,
  ) {
    const moves = span(
      "ptx-moves",
      button("‹ event", () => send({ kind: "event", by: -1 }), "Back an event of the pipeline (Shift+E)"),
      button("event ›", () => send({ kind: "event", by: 1 }), "To the next event of the pipeline (E)"),
    );
    const head = h("div", "ptx-pipeline-head", {}, span("ptx-title", "Pipeline"), moves, this.range);
    put(this.element, head, this.chart, this.keys, this.help);
    this.chart.addEventListener("pointerleave", () => put(this.help, span("ptx-hint", this.hint)));
  }

  show(pipeline: Pipeline | null): void {
    this.element.hidden = !pipeline?.events;
    if (!pipeline?.events) return;
    const { first, stop, events, now, rows, cut } = pipeline;
    const kinds = new Set(rows.flatMap((row) => row.marks.map((mark) => mark.kind)));
    const keys = Object.entries(KEYS).filter(([kind]) => kinds.has(kind as Mark["kind"]));
    put(this.keys, ...keys.map(([kind, text]) => h("span", "ptx-key", { "data-kind": kind }, text)));
    const drawn = stop - first < events ? `; ${count(first + 1)}–${count(stop)} drawn` : "";
    put(this.range, `${count(now)} of ${count(events)} events${drawn}`);
    this.hint = `${HINT} ${cut}`;
    if (!this.chart.matches(":hover")) put(this.help, span("ptx-hint", this.hint));
    put(this.chart, ...rows.map((row, at) => this.drawRow(pipeline, row, row.group !== rows[at - 1]?.group)));
  }

  private drawRow({ first, stop, now }: Pipeline, row: Pipeline["rows"][0], opensGroup: boolean): HTMLElement {
    const columns = stop - first;
    const x = (column: number) => percent(clamp(column - first, 0, columns), columns);
    const drawMark = (mark: Mark) => {
      const [from, to] = [mark.from + 0.5, mark.to === null ? stop : mark.to + 0.5];
      const style = `left:${x(from)};right:calc(100% - ${x(to)})`;
      const element = h(
        "i",
        from === to ? "ptx-event ptx-instant" : "ptx-event",
        { style, "data-kind": mark.kind },
        mark.label,
      );
      const text = `\`${row.name}\`, line ${this.shown(mark.line)}: ${mark.text}${mark.isEndless ? ", and nothing ever ends that" : ""}.`;
      element.classList.toggle("ptx-endless", mark.isEndless);
      element.addEventListener("pointerenter", () => put(this.help, ...prose(text)));
      element.addEventListener("click", (event) => {
        event.stopPropagation();
        this.send({ kind: "event", column: mark.from, thread: mark.thread });
      });
      return element;
    };
    const track = h(
      "div",
      "ptx-events",
      {},
      ...row.marks.map(drawMark),
      h("i", "ptx-events-now", { style: `left:${x(now)}` }),
    );
    track.addEventListener("click", ({ clientX }) => {
      const { left, width } = track.getBoundingClientRect();
      const column = first + clamp(Math.floor(((clientX - left) / width) * columns), 0, columns - 1);
      this.send({ kind: "event", column, thread: row.group === "warps" ? row.marks[0]?.thread : undefined });
    });
    return h(
      "div",
      opensGroup ? "ptx-pipeline-row ptx-opens" : "ptx-pipeline-row",
      { "data-group": row.group, "data-name": row.name },
      h("span", "ptx-pipeline-name", { title: row.name }, row.name),
      track,
      h("span", "ptx-pipeline-state", { title: row.state.replaceAll("`", "") }, ...prose(row.state)),
    );
  }
}
