import type { Channel } from "./channel";

const PATIENCE_MS = 250;
const EDITED = "edited, not run yet: leave the box to run";
const WAITING = "not run yet: waiting for Python";

/** Tells `show` why the result no longer matches the inputs, for as long as Python cannot know or cannot say so. */
export function watchInputs(card: HTMLElement, channel: Channel, show: (reason: string) => void): void {
  let [isEdited, isWaiting, timer] = [false, false, 0];
  const update = () => show(isEdited ? EDITED : isWaiting ? WAITING : "");
  const heard = () => {
    clearTimeout(timer);
    isWaiting = false;
    update();
  };
  // Python reads its messages in order, so once it answers, it has seen the change.
  const ask = () => {
    channel.request("ping", {}).then(heard, () => {});
    timer = setTimeout(() => {
      isWaiting = true;
      update();
    }, PATIENCE_MS);
  };
  const commit = () => {
    isEdited = false;
    clearTimeout(timer);
    timer = setTimeout(ask, PATIENCE_MS);
    update();
  };
  const on = (type: string, selector: string, listener: () => void) =>
    card.addEventListener(type, (event) => (event.target as Element).closest(selector) && listener(), true);

  on("input", ".ptx-inputs :is(input, textarea)", () => {
    isEdited = true;
    update();
  });
  on("change", ".ptx-inputs", commit);
  on("focusout", ".ptx-inputs", () => isEdited && commit());
  for (const type of ["pointerdown", "pointerup", "keyup"]) on(type, ".ptx-inputs .slider-container", commit);
  channel.watch("run", heard);
  channel.watch("progress", heard);
}
