import { withCard } from "./card";
import { Channel, type Model } from "./channel";
import { button, h, put } from "./dom";
import { keepKeysFromNotebook } from "./keys";
import { Resources } from "./parts/resources";
import { Tabs } from "./parts/tabs";
import { programParts } from "./program";
import { resultsPane } from "./results/results";
import { watchInputs } from "./stale";
import { statusLine } from "./status";
import { cudaTab } from "./tabs/cuda";
import { DebugTab } from "./tabs/debug";
import { LayoutTab } from "./tabs/layout";
import { ProfileTab } from "./tabs/profile";
import { PtxTab } from "./tabs/ptx";
import { sassTab } from "./tabs/sass";
import { offerUploads } from "./upload";

/** Draws all of the card but its inputs, which are ipywidgets beside `el` in the same grid. */
async function render({ model, el }: { model: Model; el: HTMLElement }): Promise<() => void> {
  const channel = new Channel(await model.widget_manager.get_model(model.get("line")));
  el.classList.add("ptx-view");
  channel.watch("run", (run) => el.classList.toggle("ptx-ran-again", Boolean(run)));
  if (channel.get("program")) {
    put(el, ...programParts(channel));
    withCard(el.firstElementChild as HTMLElement, keepKeysFromNotebook);
    return () => channel.close();
  }
  const { tab, isAlone, isRecorded } = channel.get("view");
  const tabs = isAlone ? new Tabs([tab === "debug" ? new DebugTab(channel) : new ProfileTab(channel)]) : null;
  const parts = tabs ? { tabs, results: null } : kernelParts(channel);
  parts.tabs.bar.append(expandButton(parts.tabs.element));
  el.classList.toggle("ptx-alone", isAlone);
  el.classList.toggle("ptx-recorded", Boolean(isRecorded));
  const stale = h("span", "ptx-stale-note", { role: "status" });
  put(el, statusLine(channel, stale), parts.tabs.element, parts.results);
  withCard(parts.tabs.element, (card) => {
    keepKeysFromNotebook(card);
    offerUploads(card, channel);
    watchInputs(card, channel, (reason) => el.classList.toggle("ptx-stale", put(stale, reason).hasChildNodes()));
  });
  return () => channel.close();
}

function kernelParts(channel: Channel): { tabs: Tabs; results: HTMLElement } {
  const resources = new Resources(channel);
  const ptx = new PtxTab(channel, resources);
  const cuda = channel.get("code").exportsCuda ? [cudaTab(channel)] : [];
  const debug = new DebugTab(channel);
  const tabs = new Tabs([ptx, debug, new ProfileTab(channel), sassTab(channel, resources), ...cuda]);
  let layouts: LayoutTab | null = null;
  channel.watch("code", ({ hasLayouts }) => {
    if (!hasLayouts || layouts) return;
    layouts = new LayoutTab(channel);
    tabs.add(layouts);
  });
  if (channel.get("view").tab === "debug") tabs.open(debug);
  const results = resultsPane(channel, {
    message: ({ ptxLine }) => {
      tabs.open(ptx);
      if (ptxLine !== null) ptx.goTo(ptxLine);
    },
    finding: (index) => {
      tabs.open(debug);
      debug.goToFinding(index);
    },
    element: (array, index) => {
      tabs.open(debug);
      debug.explain(array, index);
    },
  });
  return { tabs, results };
}

function expandButton(tabs: HTMLElement): HTMLElement {
  const element = button("Expand", () => put(element, tabs.classList.toggle("ptx-tall") ? "Collapse" : "Expand"));
  return element;
}

export default { render };
