import type { Channel, Requests } from "../channel";
import { h, prose, put } from "../dom";
import { exportButtons } from "../parts/export";
import { Listing } from "../parts/listing";
import type { Listed } from "../protocol";

/** A listing that is asked of Python only while it is in sight, and again after the PTX has changed. */
export class FetchedListing<K extends "cuda" | "sass"> {
  readonly listing: Listing;
  readonly notice = h("div", "ptx-notice", { role: "status" });
  readonly tools: HTMLElement[];
  private readonly fetch: (params: Requests[K][0]) => void;
  private text = "";
  private stale = true;

  constructor(
    channel: Channel,
    method: K,
    extension: string,
    private readonly params: () => Requests[K][0],
  ) {
    this.listing = new Listing(method.toUpperCase());
    this.tools = exportButtons(() => ({ name: `${channel.get("code").name}.${extension}`, text: this.text }));
    this.fetch = channel.latest(
      method,
      (listed) => this.show(listed, ""),
      (message) => {
        this.stale = true;
        this.show({ text: "", rows: [] }, message);
      },
    );
    channel.watch("code", () => this.invalidate());
  }

  invalidate(): void {
    this.stale = true;
    if (this.listing.element.offsetParent) this.load();
  }

  load(): void {
    if (!this.stale) return;
    this.stale = false;
    this.show({ text: "", rows: [] }, "Working…");
    this.fetch(this.params());
  }

  private show({ text, rows }: Listed, notice: string): void {
    this.text = text;
    this.listing.show(rows);
    put(this.notice, ...prose(notice));
    for (const tool of this.tools) tool.toggleAttribute("disabled", !text);
  }
}
