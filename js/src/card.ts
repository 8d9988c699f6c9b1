/** Calls `use` with the card around `part`, which holds the ipywidgets too. It is there only once `part` has a size. */
export function withCard(part: HTMLElement, use: (card: HTMLElement) => void): void {
  const observer = new ResizeObserver(() => {
    const card = part.closest<HTMLElement>(".ptx-card");
    if (!card) return;
    observer.disconnect();
    use(card);
  });
  observer.observe(part);
}
