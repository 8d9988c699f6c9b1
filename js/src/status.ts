import type { Channel } from "./channel";
import { button, fact, h, put, span } from "./dom";

/** The top line: what ran, where, and how it went; or how far a long run has got. */
export function statusLine(channel: Channel, staleNote: HTMLElement): HTMLElement {
  const name = span("ptx-name");
  const facts = h("span", "ptx-facts", { role: "status" });
  const bar = h("progress", "", { max: 1, "aria-label": "Progress of the run" });
  // One button in both roles, so that the keyboard's focus stays on it.
  const action = button("", () =>
    channel.get("progress") ? channel.stop() : channel.request("run", {}).catch(() => {}),
  );
  const element = h("header", "ptx-status", {}, name, facts, staleNote, bar, action);

  if (channel.get("program")) {
    put(name, "program");
    channel.watch("program", (program) => put(facts, ...(program?.facts ?? []).map(fact)));
  } else {
    channel.watch("code", (code) => put(name, code.name));
    channel.watch("result", (result) => put(facts, ...result.facts.map(fact)));
  }
  channel.watch("progress", (progress) => {
    element.classList.toggle("ptx-running", progress !== null);
    put(action, progress ? "Stop" : "Run");
    if (progress?.fraction) bar.value = progress.fraction;
    else bar.removeAttribute("value");
  });
  return element;
}
