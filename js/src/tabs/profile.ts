import type { Channel } from "../channel";
import { count, fact, h, percent, prose, put, span } from "../dom";
import { Listing } from "../parts/listing";
import { OnDemand } from "../parts/on-demand";
import { pane, split } from "../parts/pane";
import type { Tab } from "../parts/tabs";
import { drawRequest } from "../profile/picture";
import { type Access, COUNTERS, type Counts, type Profile, type Request } from "../profile/protocol";
import type { Row } from "../protocol";

const DIVERGENT = COUNTERS.indexOf("divergent branches");
const SECTORS = COUNTERS.indexOf("global sectors");
const CONFLICTS = COUNTERS.indexOf("bank conflicts");
const HINT =
  "Counts by NVIDIA's documented rules, not times. Point at a line for all its counts; click a load or a store to draw it.";

/** The PTX with a heat column for one counter, beside a picture of one load or store. */
export class ProfileTab implements Tab {
  readonly title = "Profile";
  readonly panel = h("div", "ptx-profile");
  private readonly column = { width: 0, cell: (row: Row) => this.heat(row) };
  private readonly listing = new Listing("PTX, with counts", this.column);
  private readonly totals = COUNTERS.map((name, at) => this.totalButton(name, at));
  private readonly accesses = h("select", "ptx-select", { "aria-label": "Load or store to draw" });
  private readonly verdict = span("ptx-verdict");
  private readonly picture = h("div", "ptx-request-frame");
  private readonly help = h("div", "ptx-help", { "aria-live": "polite" });
  private readonly fetch: (params: object) => void;
  private readonly draw: (params: { ptxLine: number; space: string }) => void;
  private profile: Profile | null = null;
  private counter = -1;
  private hottest = { lines: 1, ptxLines: 1 };
  private readonly content = new OnDemand(this.panel, () => {
    this.panel.ariaBusy = "true";
    this.fetch({});
  });

  constructor(private readonly channel: Channel) {
    const fail = (message: string) => message && this.show(null, message);
    this.fetch = channel.latest("profile", (profile) => this.show(profile, "It has no loads or stores to draw."), fail);
    this.draw = channel.latest(
      "profileRequest",
      (request) => this.showRequest(request),
      () => {},
    );
    const panes = split(
      pane("profile-ptx", [], this.listing.element),
      pane("request", [this.accesses, this.verdict], this.picture),
    );
    panes.classList.add("ptx-even");
    const totals = h(
      "div",
      "ptx-totals",
      { role: "group", "aria-label": "Counter in the heat column" },
      ...this.totals,
    );
    put(this.panel, totals, panes, this.help);
    this.accesses.addEventListener("change", () => this.choose(this.accesses.selectedIndex, true));
    this.listing.onPoint = (row) => this.explain(row);
    this.listing.onChoose = (row) => this.chooseAt(row);
    this.explain(null);
    channel.watch("code", (code) => {
      this.profile = null;
      this.listing.show(code.rows);
      this.listing.reveal(this.listing.indexOf(code.span[0]) - 1, true);
    });
    channel.watch("run", () => this.content.invalidate());
  }

  opened(): void {
    this.content.load();
  }

  private totalButton(name: string, counter: number): HTMLElement {
    const element = h("button", "ptx-button", { type: "button" }, h("b", "", {}, "–"), name);
    element.addEventListener("click", () => this.useCounter(counter));
    return element;
  }

  private show(profile: Profile | null, notice: string): void {
    this.panel.ariaBusy = "false";
    this.profile = profile;
    this.totals.forEach((element, at) => {
      put(element.firstElementChild as Element, profile ? count(profile.total[at] ?? 0) : "–");
    });
    this.useCounter(this.counter < 0 && profile ? firstCounter(profile) : this.counter);
    const accesses = profile?.accesses ?? [];
    // The same access stays drawn while a slider moves, though its PTX line may change.
    const kept = accesses.length === this.accesses.length ? this.accesses.selectedIndex : worst(accesses);
    put(this.accesses, ...accesses.map((each) => h("option", "", {}, describeAccess(each, this.channel))));
    this.accesses.hidden = accesses.length === 0;
    if (accesses.length) this.choose(kept, true);
    else {
      this.listing.setLayer("drawn", null);
      put(this.verdict);
      put(this.picture, h("div", "ptx-notice", {}, ...prose(notice)));
    }
  }

  private useCounter(counter: number): void {
    this.counter = counter;
    this.totals.forEach((element, at) => {
      element.ariaPressed = String(at === counter);
    });
    const most = (table = {}) =>
      Object.values<Counts>(table).reduce((top, each) => Math.max(top, each[counter] ?? 0), 1);
    this.hottest = { lines: most(this.profile?.lines), ptxLines: most(this.profile?.ptxLines) };
    this.column.width = 4 + count(Math.max(...Object.values(this.hottest))).length;
    this.listing.show(this.listing.items);
  }

  private countsOf(row: Row): Counts | undefined {
    if (!row.heading) return this.profile?.ptxLines[row.line ?? 0];
    return this.profile?.lines[row.source ?? 0];
  }

  private heat(row: Row): Node | null {
    const value = this.countsOf(row)?.[this.counter];
    if (!value) return null;
    const share = percent(value, this.hottest[row.heading ? "lines" : "ptxLines"]);
    return h("span", "ptx-heat", { style: `--ptx-heat:${share}` }, count(value));
  }

  private chooseAt(row: Row): void {
    const accesses = this.profile?.accesses ?? [];
    const here = accesses.filter((each) => (row.heading ? each.line === row.source : each.ptxLine === row.line));
    if (here.length) this.choose(accesses.indexOf(here[worst(here)] as Access), false);
  }

  private choose(index: number, reveal: boolean): void {
    const access = this.profile?.accesses[index];
    if (!access) return;
    const { ptxLine, space } = access;
    this.accesses.selectedIndex = index;
    this.listing.setLayer("drawn", (line) => (line === ptxLine ? { className: "read", glyph: "▸" } : null));
    if (reveal) this.listing.revealLine(ptxLine);
    this.draw({ ptxLine, space });
  }

  private showRequest(request: Request): void {
    const { verdict, tone, where, detail } = request;
    put(this.verdict, fact({ key: "request", text: verdict, tone, detail: "" }));
    put(
      this.picture,
      h("p", "ptx-hint", {}, `The costliest request is that of ${where}. It ${detail}`),
      drawRequest(request),
    );
  }

  private explain(row: Row | null): void {
    const counts = row && this.countsOf(row);
    if (!counts) {
      put(this.help, span("ptx-hint", HINT));
      return;
    }
    const name = row.heading ? `Line ${row.tag}, in all` : `PTX line ${row.label ?? row.line}`;
    const parts = counts.flatMap((value, at) => (value ? [`${COUNTERS[at]} ${count(value)}`] : []));
    put(this.help, `${name}: ${parts.join(", ")}.`);
  }
}

/** The counter that has most to say. */
function firstCounter({ total, accesses }: Profile): number {
  const wastesSectors = accesses.some((each) => each.space === "global" && each.excess > 0);
  return [CONFLICTS, ...(wastesSectors ? [SECTORS] : []), DIVERGENT, SECTORS].find((at) => total[at]) ?? 0;
}

function worst(accesses: Access[]): number {
  return accesses.reduce((best, each, at) => (each.excess > (accesses[best]?.excess ?? 0) ? at : best), 0);
}

function describeAccess(access: Access, channel: Channel): string {
  const { kind, element, excess } = access;
  const [line, ptxLine] = [channel.line(access.line), channel.ptxLine(access.ptxLine)];
  const place = line === ptxLine ? `line ${line}` : `line ${line}, PTX ${ptxLine}`;
  return `${kind} ${element} (${place})${excess ? " ⚠" : ""}`;
}
