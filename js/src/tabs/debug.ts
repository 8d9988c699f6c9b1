import type { Channel } from "../channel";
import { Breakpoints } from "../debug/breakpoints";
import { LaneTable } from "../debug/lanes";
import { PipelineChart } from "../debug/pipeline";
import { type Command, has, type Moment, type RowKind } from "../debug/protocol";
import { Commands } from "../debug/requests";
import { Timeline } from "../debug/timeline";
import { WhyPane } from "../debug/why";
import { button, type Child, clamp, count, h, onCommit, prose, put, span } from "../dom";
import { Listing } from "../parts/listing";
import { pane, paneTitle, split } from "../parts/pane";
import type { Tab } from "../parts/tabs";
import type { Code } from "../protocol";
import { ArrayView } from "../results/array";

type Lower = RowKind | "why";

const LOWER: Record<Lower, string> = { variables: "Variables", registers: "Registers", why: "Why?" };
const SLOW_MS = 400;

/** One warp at one moment, with the means to move through time. */
export class DebugTab implements Tab {
  readonly title = "Debug";
  readonly panel = h("div", "ptx-debug");
  private readonly commands: Commands;
  private readonly listing = new Listing("PTX, with the next instruction");
  private readonly timeline = new Timeline((step) => this.send({ kind: "seek", step }));
  private readonly pipeline = new PipelineChart(
    (command) => this.send(command),
    (line) => this.channel.line(line),
  );
  private readonly memoryNotes = h("div", "ptx-memory-notes ptx-hint");
  private readonly table = new LaneTable(
    (lane) => this.chooseLane(lane),
    (name) => {
      this.send({ kind: "whyHeld", name, lane: this.lane });
      this.openLower("why");
      this.takeFocus(this.why.list.element);
    },
  );
  private readonly why = new WhyPane(
    (index) => this.send({ kind: "link", index }),
    (line) => this.channel.line(line),
  );
  private readonly breakpoints = new Breakpoints(
    () => this.markBreakpoints(),
    () => this.run(1),
    ({ line, isSource }) => (isSource ? this.channel.line(line) : this.channel.ptxLine(line)),
  );
  private readonly memory: ArrayView;
  private readonly arrays = h("select", "ptx-select", { "aria-label": "Array" });
  private readonly block = this.numberBox("block", () => this.select());
  private readonly warp = this.numberBox("warp", () => this.select());
  private readonly laneBox = this.numberBox("lane", () => this.chooseLane(this.laneBox.valueAsNumber || 0));
  private readonly place = h("span", "ptx-place", { role: "status" });
  private readonly note = h("div", "ptx-message", { role: "alert", hidden: "" });
  private readonly thread = span("ptx-hint ptx-thread");
  private readonly stop = button("Stop", () => this.commands.stop());
  private readonly exact = button("exact", () => this.toggleExact(), "Show exact values");
  private readonly segments = new Map<Lower, HTMLElement>();
  private moment: Moment | null = null;
  private rows: RowKind;
  private lane = 0;
  private stale = true;
  private slow = 0;

  constructor(private readonly channel: Channel) {
    const named = channel.get("code").declarations.some(({ registers }) => registers.some((each) => each.variable));
    this.rows = named ? "variables" : "registers";
    this.commands = new Commands(
      channel,
      () => ({ rows: this.rows, array: this.arrays.value }),
      (moment, isSettled) => this.show(moment, isSettled),
      (message) => this.tell("bad", message),
      (isBusy) => this.setBusy(isBusy),
    );
    const ask = (index: number) => this.send({ kind: "why", array: this.arrays.value, index, atEnd: false });
    this.memory = new ArrayView(channel, ask, true);
    this.build(named);
    this.listen();
    channel.watch("code", (code) => this.showCode(code));
    channel.watch("run", () => {
      this.stale = true;
      this.panel.classList.add("ptx-outdated");
      this.why.show(null);
      if (this.panel.offsetParent) this.opened();
    });
  }

  opened(): void {
    if (this.stale) this.send({ kind: "stay" });
    else if (this.moment) this.table.show(this.moment, this.lane);
  }

  goToFinding(index: number): void {
    this.send({ kind: "finding", index });
    this.openLower(this.rows);
    this.takeFocus(this.listing.element);
  }

  explain(array: string, index: number): void {
    this.send({ kind: "why", array, index, atEnd: true });
    this.openLower("why");
    this.takeFocus(this.why.list.element);
  }

  private takeFocus(element: HTMLElement): void {
    element.focus({ preventScroll: true });
    this.panel.scrollIntoView({ block: "nearest" });
  }

  private send(command: Command): void {
    this.stale = false;
    this.commands.send(command);
  }

  private run(by: number): void {
    this.send({ kind: "run", by, breakpoints: this.breakpoints.list });
  }

  private select(): void {
    const [block, warp] = [this.block, this.warp].map((box) => Math.floor(box.valueAsNumber || 0));
    this.send({ kind: "select", block: block ?? 0, warp: warp ?? 0 });
  }

  private chooseLane(lane: number): void {
    const last = (this.moment?.threads.length || 32) - 1;
    this.lane = clamp(Math.floor(lane), 0, last);
    this.laneBox.max = String(last);
    this.laneBox.value = String(this.lane);
    if (!this.moment) return;
    this.table.show(this.moment, this.lane);
    put(this.thread, describeLane(this.moment, this.lane));
  }

  private toggleExact(): void {
    this.table.isExact = !this.table.isExact;
    this.exact.ariaPressed = String(this.table.isExact);
    this.chooseLane(this.lane);
  }

  private numberBox(name: string, changed: () => void): HTMLInputElement {
    const box = h("input", "ptx-index", { type: "number", min: 0, max: 31, value: 0, name });
    onCommit(box, changed);
    return box;
  }

  private build(hasVariables: boolean): void {
    const labelled = (box: HTMLInputElement) => h("label", "", {}, box.name, box);
    const moves = span(
      "ptx-moves",
      button("⇤", () => this.run(-1), "Run back to a breakpoint (Shift+C)"),
      button("« line", () => this.send({ kind: "line", by: -1 }), "Back a source line (Shift+←)"),
      button("‹ back", () => this.send({ kind: "step", by: -1 }), "Back an instruction (←)"),
      button("step ›", () => this.send({ kind: "step", by: 1 }), "Step an instruction (→)"),
      button("line »", () => this.send({ kind: "line", by: 1 }), "Step a source line (Shift+→)"),
      button("⇥", () => this.run(1), "Run to a breakpoint (C)"),
    );
    const boxes = [this.block, this.warp, this.laneBox].map(labelled);
    this.stop.hidden = true;
    const bar = h("div", "ptx-debug-bar", {}, moves, this.place, this.stop, ...boxes);
    const memory = h("div", "ptx-memory", {}, this.memory.element, this.memoryNotes);
    const panes = split(
      pane("debug-ptx", [], this.listing.element, this.breakpoints.element),
      pane("memory", [paneTitle("Memory"), this.arrays], memory),
    );
    panes.classList.add("ptx-even");
    for (const [kind, title] of Object.entries(LOWER) as [Lower, string][]) {
      const segment = button(title, () => this.openLower(kind));
      if (kind !== "variables" || hasVariables) this.segments.set(kind, segment);
    }
    const head = [span("ptx-segments", ...this.segments.values()), this.thread, this.exact, this.why.summary];
    const lower = pane("lanes", head, this.table.element, this.why.list.element);
    this.memory.element.hidden = this.arrays.hidden = true;
    put(this.panel, bar, this.note, this.timeline.element, this.pipeline.element, panes, lower);
    this.openLower(this.rows);
  }

  private listen(): void {
    this.arrays.addEventListener("change", () => this.send({ kind: "stay" }));
    this.listing.onChoose = (row) => this.breakpoints.toggle(row);
    this.panel.addEventListener("keydown", (event) => {
      const { key, shiftKey, ctrlKey, metaKey, altKey, target } = event;
      if (ctrlKey || metaKey || altKey || (target as Element).matches("input, select")) return;
      const move = (by: number) => () => this.send({ kind: shiftKey ? "line" : "step", by });
      const actions: Record<string, () => void> = {
        ArrowRight: move(1),
        ArrowLeft: move(-1),
        c: () => this.run(1),
        C: () => this.run(-1),
        e: () => this.send({ kind: "event", by: 1 }),
        E: () => this.send({ kind: "event", by: -1 }),
        "[": () => this.chooseLane(this.lane - 1),
        "]": () => this.chooseLane(this.lane + 1),
      };
      if (!actions[key]) return;
      event.preventDefault();
      actions[key]();
    });
  }

  private openLower(kind: Lower): void {
    for (const [each, segment] of this.segments) segment.ariaPressed = String(each === kind);
    this.table.element.hidden = this.thread.hidden = this.exact.hidden = kind === "why";
    this.why.list.element.hidden = this.why.summary.hidden = kind !== "why";
    if (kind === "why") return;
    if (kind === this.rows) this.chooseLane(this.lane);
    else {
      this.rows = kind;
      this.send({ kind: "stay" });
    }
  }

  private showCode(code: Code): void {
    this.listing.show(code.rows);
    this.breakpoints.set(this.breakpoints.list.filter((each) => each.isSource));
  }

  private markBreakpoints(): void {
    const lines = this.breakpoints.lines(this.listing.items);
    this.listing.setLayer("breakpoints", (line) => (lines.has(line) ? { className: "bad", glyph: "●" } : null));
    this.markCurrent();
  }

  private markCurrent(): void {
    const current = this.moment?.ptxLine;
    this.listing.setLayer("current", (line) => (line === current ? { className: "current", glyph: "▶" } : null));
  }

  private show(moment: Moment, isSettled: boolean): void {
    const moved = moment.ptxLine !== this.moment?.ptxLine || moment.step !== this.moment.step;
    this.moment = moment;
    this.panel.classList.remove("ptx-outdated");
    this.markCurrent();
    if (moved && moment.ptxLine !== null) this.listing.revealLine(moment.ptxLine);
    this.timeline.show(moment, isSettled);
    this.pipeline.show(moment.pipeline);
    Object.assign(this.block, { max: moment.blocks - 1 }, isSettled && { value: moment.block });
    Object.assign(this.warp, { max: moment.warps - 1 }, isSettled && { value: moment.warp });
    put(this.place, ...describePlace(moment, this.channel));
    this.tell(
      moment.note ? "warn" : "bad",
      moment.note ?? (moment.failure && `The launch stops here: ${moment.failure}`),
    );
    if (moment.why) {
      this.openLower("why");
      this.why.show(moment.why);
    }
    this.chooseLane(moment.lane ?? this.lane);
    this.showMemory(moment);
  }

  private showMemory({ arrays, memory, memoryNotes = [], element }: Moment): void {
    put(this.memoryNotes, ...memoryNotes.map((note) => h("div", "", {}, ...prose(note))));
    const options = arrays.map(({ name, space }) => h("option", "", { value: name }, `${name} (${space})`));
    if (options.map((each) => each.text).join() !== [...this.arrays.options].map((each) => each.text).join()) {
      put(this.arrays, ...options);
    }
    this.memory.element.hidden = this.arrays.hidden = memory === null;
    if (!memory) return;
    this.arrays.value = memory.name;
    this.memory.show(memory);
    if (element !== undefined) {
      this.memory.moveTo({ row: Math.floor(element / memory.columns), column: element % memory.columns });
    }
  }

  private tell(tone: "bad" | "warn", message: string): void {
    this.note.className = `ptx-message ptx-${tone}`;
    this.note.hidden = !message;
    put(this.note, ...prose(message));
  }

  private setBusy(isBusy: boolean): void {
    this.panel.ariaBusy = String(isBusy);
    const showSlow = (isSlow: boolean) => {
      this.stop.hidden = !(isSlow && this.moment);
      this.panel.classList.toggle("ptx-slow", isSlow);
      if (isSlow) put(this.place, "Replaying the launch…");
      else put(this.place, ...(this.moment ? describePlace(this.moment, this.channel) : []));
    };
    clearTimeout(this.slow);
    if (isBusy) this.slow = setTimeout(showSlow, SLOW_MS, true);
    else showSlow(false);
  }
}

function describePlace({ step, steps, line }: Moment, channel: Channel): Child[] {
  const where = line !== null ? `at line ${channel.line(line)}` : steps ? "the warp has left" : "the warp never starts";
  return [h("b", "", {}, where), ` · ${count(step)} of ${count(steps)} instructions run`];
}

function describeLane({ threads, active, enabled, ptxLine }: Moment, lane: number): string {
  const state = has(enabled, lane) ? "active" : has(active, lane) ? "active, with its guard false" : "inactive";
  return `Lane ${lane} is ${threads[lane]}${ptxLine === null ? "" : `: ${state}`}.`;
}
