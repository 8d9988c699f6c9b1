import type { Channel } from "../channel";
import { count, h, put, span } from "../dom";
import { Listing } from "../parts/listing";
import { pane, paneTitle, split } from "../parts/pane";
import type { Resources } from "../parts/resources";
import type { Tab } from "../parts/tabs";
import type { Row } from "../protocol";
import { FetchedListing } from "./fetched";

const HINT =
  "SASS is the machine code that ptxas makes of the PTX. Point at a line on either side to see its partners.";

/** The PTX beside the machine code made from it, tied line by line. */
export function sassTab(channel: Channel, resources: Resources): Tab {
  const sass = new FetchedListing(channel, "sass", "sass", () => ({ arch: resources.arch }));
  const ptx = new Listing("PTX beside the SASS");
  const help = h("div", "ptx-help", { "aria-live": "polite" });

  const tie = (row: Row | null, other: Listing) => {
    const line = row?.line ?? null;
    const made = sass.listing.items.filter((item) => line !== null && item.line === line).length;
    for (const listing of [ptx, sass.listing]) {
      listing.setLayer("tie", (at) => (at === line && made ? { className: "read", glyph: "▸" } : null));
    }
    if (line !== null && made) other.reveal(other.indexOf(line));
    const known = line !== null && sass.listing.items.length > 0 && (made > 0 || row?.mnemonic);
    put(help, known ? describe(channel.ptxLine(line), made) : span("ptx-hint", HINT));
  };
  ptx.onPoint = (row) => tie(row, sass.listing);
  sass.listing.onPoint = (row) => tie(row, ptx);
  tie(null, ptx);
  resources.onArch = () => sass.content.invalidate();
  channel.watch("code", (code) => {
    ptx.show(code.rows);
    ptx.reveal(ptx.indexOf(code.span[0]), true);
  });

  const panes = split(
    pane("sass-ptx", [paneTitle("PTX")], ptx.element),
    pane("sass", [paneTitle("SASS"), resources.strip()], sass.notice, sass.listing.element),
  );
  panes.classList.add("ptx-even");
  return { title: "SASS", panel: h("div", "", {}, panes, help), tools: sass.tools, opened: () => sass.content.load() };
}

function describe(line: number, made: number): string {
  if (made === 0)
    return `PTX line ${line} has no SASS of its own: ptxas merged it into another instruction or dropped it.`;
  return `PTX line ${line} became ${count(made)} SASS instruction${made > 1 ? "s" : ""}.`;
}
