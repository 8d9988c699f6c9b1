import type { Channel, Requests } from "../channel";
import { h, prose, put } from "../dom";
import { exportButtons } from "../parts/export";
import { Listing } from "../parts/listing";
import { OnDemand } from "../parts/on-demand";
import type { Listed } from "../protocol";

/** A listing that Python makes from the PTX. */
export class FetchedListing<K extends "cuda" | "sass"> {
  readonly listing: Listing;
  readonly notice = h("div", "ptx-notice", { role: "status" });
  readonly tools: HTMLElement[];
  readonly content: OnDemand;
  private text = "";

  constructor(channel: Channel, method: K, extension: string, params: () => Requests[K][0]) {
    this.listing = new Listing(method.toUpperCase());
    this.tools = exportButtons(() => ({ name: `${channel.get("code").name}.${extension}`, text: this.text }));
    const fetch = channel.latest(
      method,
      (listed) => this.show(listed, ""),
      (message) => {
        this.content.isStale = true;
        this.show({ text: "", rows: [] }, message);
      },
    );
    this.content = new OnDemand(this.listing.element, () => {
      this.show({ text: "", rows: [] }, "Working…");
      fetch(params());
    });
    channel.watch("code", () => this.content.invalidate());
  }

  private show({ text, rows }: Listed, notice: string): void {
    this.text = text;
    this.listing.show(rows);
    put(this.notice, ...prose(notice));
    for (const tool of this.tools) tool.toggleAttribute("disabled", !text);
  }
}
