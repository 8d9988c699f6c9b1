import type { Channel } from "../channel";
import { button, GLYPHS, h, prose, put, span } from "../dom";
import type { Message, Output } from "../protocol";
import { ArrayView } from "./array";

/** What choosing something among the results leads to. */
export interface Links {
  message: (message: Message) => void;
  /** `index` is its place in the run's findings. */
  finding: (index: number) => void;
  /** `index` counts through the flattened array. */
  element: (array: string, index: number) => void;
}

/** Findings and errors, printed text, and each written array. */
export function resultsPane(channel: Channel, links: Links): HTMLElement {
  const messages = h("div", "ptx-messages");
  const printed = h("pre", "ptx-printed", { tabindex: 0, "aria-label": "Printed by the kernel" });
  const arrays = h("div", "ptx-arrays");
  const placeholder = h("p", "ptx-placeholder");
  const notes = h("p", "ptx-notes");
  const element = h("section", "ptx-results", { "aria-label": "Results" });
  const views = new Map<string, ArrayView>();

  // Views outlive runs, so that the page, the radix and the focus stay while a slider moves.
  const viewOf = (output: Output) => {
    const view = views.get(output.name) ?? new ArrayView(channel, (index) => links.element(output.name, index));
    views.set(output.name, view);
    view.show(output);
    return view.element;
  };
  channel.watch("result", (result) => {
    put(messages, ...result.messages.map((message) => messageView(message, links, channel)));
    put(printed, result.stdout);
    const shown = result.outputs.map(viewOf);
    if (shown.length !== arrays.children.length || shown.some((view, at) => view !== arrays.children[at])) {
      put(arrays, ...shown);
    }
    put(placeholder, ...prose(result.placeholder));
    put(notes, ...prose(result.notes.join(" ")));
  });
  channel.watch("progress", (progress) => {
    element.ariaBusy = String(progress !== null);
  });
  return put(element, messages, printed, arrays, placeholder, notes);
}

function messageView(message: Message, links: Links, channel: Channel): HTMLElement {
  const { tone, label, text, excerpt } = message;
  const ptxLine = message.ptxLine === null ? null : channel.ptxLine(message.ptxLine);
  const link = ptxLine !== null && button(`PTX ${ptxLine}`, () => links.message(message), `Go to PTX line ${ptxLine}`);
  const { finding } = message;
  const debug = finding !== null && button("Debug", () => links.finding(finding), "Debug this finding");
  const element = h(
    "div",
    `ptx-message ptx-${tone}${debug ? " ptx-finding" : ""}`,
    {},
    link,
    debug,
    span("ptx-label", GLYPHS[tone] + label),
    span("", ...prose(text)),
    excerpt !== "" && h("pre", "", {}, excerpt),
  );
  element.addEventListener("click", (event) => {
    const isSelecting = getSelection()?.isCollapsed === false;
    if (debug && !isSelecting && !(event.target as Element).closest("button")) debug.click();
  });
  return element;
}
