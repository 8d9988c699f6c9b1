import type { Channel } from "./channel";
import { h } from "./dom";

// Jupyter drops the connection at a message of 10 MiB, which is how ipywidgets' own upload would send a large file.
const PIECE_BYTES = 2 << 20;

/** Makes each upload button among the inputs ask for a file, and send it to Python in pieces. */
export function offerUploads(card: HTMLElement, channel: Channel): void {
  card.addEventListener("click", (event) => {
    const classes = (event.target as Element).closest(".ptx-upload")?.className ?? "";
    const position = /ptx-upload-(\d+)/.exec(classes)?.[1];
    if (position === undefined) return;
    const picker = h("input", "", { type: "file", accept: ".npy,.csv,.tsv,.txt" });
    picker.addEventListener("change", () => {
      const file = picker.files?.[0];
      if (file) send(channel, Number(position), file);
    });
    picker.click();
  });
}

async function send(channel: Channel, position: number, file: File): Promise<void> {
  const upload = { position, name: file.name, size: file.size, key: Math.random() };
  try {
    let next = await channel.request("upload", upload);
    while (next !== null) {
      const piece = await file.slice(next, next + PIECE_BYTES).arrayBuffer();
      next = await channel.request("upload", upload, [piece]);
    }
  } catch (error) {
    channel.request("upload", { ...upload, failure: (error as Error).message }).catch(() => {});
  }
}
