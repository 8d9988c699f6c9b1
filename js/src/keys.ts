/**
 * Keeps plain keys pressed in the card from JupyterLab, where an arrow on a slider would also select the next cell
 * and "dd" would delete this one. Saving and running the cell still work, and Escape goes back to the cell.
 */
export function keepKeysFromNotebook(card: HTMLElement): void {
  card.addEventListener("focusin", (event) => suppress(event, true));
  card.addEventListener(
    "keydown",
    (event) => {
      suppress(event, !isForNotebook(event));
      // While capturing, because ipywidgets' boxes pass no key on.
      if (event.key === "Escape" && !(event.target as Element).closest("[data-takes-escape]")) leave(card, event);
    },
    { capture: true },
  );
}

function leave(card: HTMLElement, event: Event): void {
  event.stopPropagation();
  (event.target as HTMLElement).blur();
  card.closest<HTMLElement>(".jp-Cell")?.focus({ preventScroll: true });
}

function isForNotebook({ key, ctrlKey, metaKey, shiftKey }: KeyboardEvent): boolean {
  return key === "Enter" ? ctrlKey || metaKey || shiftKey : key === "s" && (ctrlKey || metaKey);
}

/** JupyterLab's shortcuts match the focused element itself, so the attribute is no use on an ancestor. */
function suppress(event: Event, on: boolean): void {
  (event.target as Element).toggleAttribute("data-lm-suppress-shortcuts", on);
}
