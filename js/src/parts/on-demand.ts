/** Content that is asked of Python only while its element is in sight, and again after it has gone stale. */
export class OnDemand {
  isStale = true;

  constructor(
    private readonly element: HTMLElement,
    private readonly fetch: () => void,
  ) {}

  invalidate(): void {
    this.isStale = true;
    if (this.element.offsetParent) this.load();
  }

  load(): void {
    if (!this.isStale) return;
    this.isStale = false;
    this.fetch();
  }
}
