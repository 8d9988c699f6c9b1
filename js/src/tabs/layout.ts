import type { Channel } from "../channel";
import { button, h, prose, put, span } from "../dom";
import { drawFragment, drawTile } from "../layout/pictures";
import type { Layout, LayoutEntry } from "../layout/protocol";
import { OnDemand } from "../parts/on-demand";
import type { Tab } from "../parts/tabs";

/** Where the elements of a matrix are: in the lanes' registers, or in the banks of shared memory. */
export class LayoutTab implements Tab {
  readonly title = "Layout";
  private readonly choices = h("select", "ptx-select", { "aria-label": "Instruction or array to draw" });
  private readonly parts = span("ptx-segments");
  private readonly picture = h("div", "ptx-layout-frame");
  private readonly help = h("div", "ptx-help", { "aria-live": "polite" });
  readonly panel = h(
    "div",
    "ptx-layout",
    {},
    h("div", "ptx-layout-head", {}, this.choices, this.parts),
    this.picture,
    this.help,
  );
  private readonly list: (params: object) => void;
  private readonly fetch: (params: { index: number; part: number }) => void;
  private entries: LayoutEntry[] = [];
  private part = "";
  private readonly content = new OnDemand(this.panel, () => {
    if (!this.entries.length) this.notice("Working…");
    this.list({});
  });

  constructor(private readonly channel: Channel) {
    const fail = (message: string) => message && this.notice(message);
    this.list = channel.latest("layouts", (entries) => this.showEntries(entries), fail);
    this.fetch = channel.latest("layout", (layout) => this.draw(layout), fail);
    this.choices.hidden = true;
    this.choices.addEventListener("change", () => this.choose());
    channel.watch("run", () => this.content.invalidate());
  }

  opened(): void {
    this.content.load();
  }

  private showEntries(entries: LayoutEntry[]): void {
    const product = entries.findIndex((each) => /mma/.test(each.title));
    const kept = entries.length === this.entries.length ? this.choices.selectedIndex : Math.max(0, product);
    this.entries = entries;
    put(this.choices, ...entries.map((each) => h("option", "", {}, this.describe(each))));
    this.choices.selectedIndex = kept;
    this.choices.hidden = entries.length === 0;
    this.choose();
  }

  private describe({ title, line, ptxLine }: LayoutEntry): string {
    if (line === null || ptxLine === null) return title;
    const [shown, ptx] = [this.channel.line(line), this.channel.ptxLine(ptxLine)];
    return `line ${shown}${shown === ptx ? "" : `, PTX ${ptx}`}: ${title}`;
  }

  private choose(): void {
    const index = this.choices.selectedIndex;
    const parts = this.entries[index]?.parts ?? [];
    const sums = parts.findIndex((each) => each.startsWith("D"));
    const part = parts.includes(this.part) ? parts.indexOf(this.part) : Math.max(0, sums);
    const buttons = parts.map((name, at) => button(name, () => press(at, name)));
    const press = (chosen: number, name: string) => {
      this.part = name;
      for (const [at, each] of buttons.entries()) each.ariaPressed = String(at === chosen);
      this.fetch({ index, part: chosen });
    };
    put(this.parts, ...buttons);
    if (parts.length) press(part, this.part);
    else this.notice(index < 0 ? "It has no fragments or tiles." : "The first blocks of this launch never run it.");
  }

  private draw(layout: Layout): void {
    const tell = (text: string) => put(this.help, span("", ...prose(text)));
    const drawn = layout.kind === "fragment" ? drawFragment(layout, tell) : drawTile(layout, tell);
    put(this.picture, h("p", "ptx-hint", {}, layout.caption), ...drawn);
  }

  private notice(text: string): void {
    put(this.picture, h("div", "ptx-notice", {}, ...prose(text)));
    put(this.help);
  }
}
