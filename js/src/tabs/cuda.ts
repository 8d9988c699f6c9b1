import type { Channel } from "../channel";
import { h, prose, span } from "../dom";
import { pane, split } from "../parts/pane";
import type { Tab } from "../parts/tabs";
import { FetchedListing } from "./fetched";

const HINT = "The same kernel in CUDA C++, one `asm` statement an instruction: any line can be lifted into other code.";

export function cudaTab(channel: Channel): Tab {
  const cuda = new FetchedListing(channel, "cuda", "cu", () => ({}));
  const help = h("div", "ptx-help", {}, span("ptx-hint", ...prose(HINT)));
  return {
    title: "CUDA",
    panel: h("div", "", {}, split(pane("cuda", [], cuda.notice, cuda.listing.element)), help),
    tools: cuda.tools,
    opened: () => cuda.content.load(),
  };
}
