import { h, onKeys, put, uniqueId } from "../dom";

export interface Tab {
  title: string;
  panel: HTMLElement;
  /** Buttons for the right end of the tab bar. */
  tools?: HTMLElement[];
  /** Called each time the tab comes to the front: the moment to fetch what it shows. */
  opened?: () => void;
}

export class Tabs {
  private readonly list = h("div", "ptx-tablist", { role: "tablist", "aria-label": "Views of the kernel" });
  private readonly tools = h("div", "ptx-tools");
  private readonly buttons = new Map<Tab, HTMLElement>();
  readonly bar = h("div", "ptx-tabbar", {}, this.list, this.tools);
  readonly element = h("section", "ptx-tabs", {}, this.bar);
  current: Tab | null = null;

  constructor(tabs: Tab[]) {
    for (const tab of tabs) this.add(tab);
    onKeys(this.list, { ArrowRight: () => this.step(1), ArrowLeft: () => this.step(-1) });
    if (tabs[0]) this.open(tabs[0]);
  }

  open(chosen: Tab): void {
    this.current = chosen;
    for (const [tab, button] of this.buttons) {
      button.ariaSelected = String(tab === chosen);
      button.tabIndex = tab === chosen ? 0 : -1;
      tab.panel.hidden = tab !== chosen;
    }
    put(this.tools, ...(chosen.tools ?? []));
    chosen.opened?.();
  }

  add(tab: Tab): void {
    const id = uniqueId();
    const button = h("button", "ptx-tab", { type: "button", role: "tab", "aria-controls": id }, tab.title);
    button.addEventListener("click", () => this.open(tab));
    Object.assign(tab.panel, { id, role: "tabpanel", ariaLabel: tab.title, hidden: true });
    button.tabIndex = -1;
    this.buttons.set(tab, button);
    this.list.append(button);
    this.element.append(tab.panel);
  }

  private step(by: number): void {
    const tabs = [...this.buttons.keys()];
    const next = tabs.at((tabs.indexOf(this.current as Tab) + by) % tabs.length) as Tab;
    this.open(next);
    this.buttons.get(next)?.focus();
  }
}
