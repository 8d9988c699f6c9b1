import type { Channel } from "./channel";
import { button, count, fact, GLYPHS, h, prose, put, span } from "./dom";
import type { ListedLaunch, Program } from "./protocol";
import { statusLine } from "./status";

/** A whole program's status, findings, output and launches. The chosen launch is another widget, below these. */
export function programParts(channel: Channel): HTMLElement[] {
  const messages = h("div", "ptx-messages");
  const printed = h("pre", "ptx-printed", { tabindex: 0, "aria-label": "Printed by the program" });
  const list = h("div", "ptx-launches", { role: "group", "aria-label": "Launches" });
  const notes = h("p", "ptx-notes");
  const choose = (number: number) => channel.request("choose", { number }).catch(() => {});
  let listed = "";
  channel.watch("program", (program) => {
    if (!program) return;
    put(messages, ...program.messages.map((message) => messageView(message, choose)));
    if (printed.textContent !== program.stdout) put(printed, program.stdout);
    put(notes, ...prose(program.notes.join(" ")));
    // The rows stay while only the choice changes, and with them the keyboard's focus.
    if (listed !== JSON.stringify(program.launches)) put(list, ...program.launches.map((each) => row(each, choose)));
    listed = JSON.stringify(program.launches);
    program.launches.forEach(({ number }, at) => {
      const element = list.children[at] as HTMLElement;
      element.ariaPressed = String(number === program.chosen);
      if (number === program.chosen) requestAnimationFrame(() => reveal(list, element));
    });
  });
  const results = h(
    "section",
    "ptx-results",
    { "aria-label": "Results of the program" },
    printed,
    messages,
    list,
    notes,
  );
  return [statusLine(channel, span("ptx-stale-note")), results];
}

/** `scrollIntoView` would move the notebook too. */
function reveal(list: HTMLElement, row: HTMLElement): void {
  const top = row.offsetTop;
  if (top < list.scrollTop || top + row.offsetHeight > list.scrollTop + list.clientHeight) {
    list.scrollTop = top - list.clientHeight / 2;
  }
}

function row(launch: ListedLaunch, choose: (number: number) => void): HTMLElement {
  const element = h(
    "button",
    "ptx-launch",
    { type: "button", title: "Show this launch" },
    span("ptx-launch-number", count(launch.number)),
    span("ptx-name", launch.name),
    span("", launch.shape),
    span("", ...prose([launch.line && `line ${launch.line}`, launch.stream].filter(Boolean).join(", "))),
    span("", launch.time),
    span("ptx-facts", ...launch.facts.map(fact)),
  );
  element.addEventListener("click", () => choose(launch.number));
  return element;
}

function messageView(message: Program["messages"][number], choose: (number: number) => void): HTMLElement {
  const { tone, label, text, excerpt, launch } = message;
  return h(
    "div",
    `ptx-message ptx-${tone}`,
    {},
    launch ? button(`Launch ${launch}`, () => choose(launch), `Show launch ${launch}`) : null,
    span("ptx-label", GLYPHS[tone] + label),
    span("", ...prose(text)),
    excerpt !== "" && h("pre", "", {}, excerpt),
  );
}
