import type { Command, Moment, RowKind } from "./debug/protocol";
import type { Layout, LayoutEntry } from "./layout/protocol";
import type { Profile, Request } from "./profile/protocol";
import type { Code, Fact, Listed, Page, Program, Progress, Radix, Result } from "./protocol";

/** The part of an ipywidgets model that the card uses. */
export interface Model {
  get(name: string): string;
  on(event: string, callback: (message: Reply) => void, owner: object): void;
  off(event: null, callback: null, owner: object): void;
  send(content: object, callbacks: object, buffers: ArrayBuffer[]): void;
  /** JupyterLab and Notebook 7 give the kernel; other front ends may not. */
  widget_manager: { get_model(id: string): Promise<Model>; kernel?: { interrupt(): void } };
}

/** The JSON that the widget keeps in step with Python. */
interface State {
  code: Code;
  result: Result;
  progress: Progress;
  /** Counts the runs that the card has shown: two may have the same `result`. */
  run: number | null;
  /** The tab to open. If it is alone, the card shows a `Profile` or a `Debugger`, and has no run of its own. */
  view: { tab: "ptx" | "debug" | "profile"; isAlone: boolean; isRecorded?: boolean };
  /** Set on the card of a whole program, which has no `code`, `result` or `view`. */
  program: Program | null;
}

/** The requests that Python answers: parameters, then reply. */
export interface Requests {
  run: [object, null];
  stop: [object, null];
  ping: [object, null];
  choose: [{ number: number }, null];
  /** First alone, then with each piece as a buffer. The reply is where the next piece starts, if Python wants one. */
  upload: [{ position: number; name: string; size: number; key: number; failure?: string }, number | null];
  nextWrong: [{ name: string; row: number; column: number }, [number, number]];
  page: [{ name: string; row: number; column: number; radix: Radix }, Page];
  debugPage: Requests["page"];
  debug: [{ command: Command; rows: RowKind; array: string }, Moment];
  profile: [object, Profile];
  profileRequest: [{ ptxLine: number; space: string }, Request];
  layouts: [object, LayoutEntry[]];
  layout: [{ index: number; part: number }, Layout];
  cuda: [object, Listed];
  sass: [{ arch: string }, Listed];
  resources: [{ arch: string }, Fact[]];
}

interface Reply {
  id: string;
  result?: unknown;
  error?: string;
}

/** The card's line to Python: state that Python pushes, and requests that it answers. */
export class Channel {
  private readonly waiting = new Map<string, (reply: Reply) => void>();
  private readonly parsed = new Map<string, { json: string; value: unknown }>();
  // Every view of a widget hears every reply, so ids must differ between views.
  private readonly prefix = Math.random().toString(36).slice(2);
  private sent = 0;

  constructor(private readonly model: Model) {
    model.on("msg:custom", (reply) => this.waiting.get(reply.id)?.(reply), this);
  }

  close(): void {
    this.model.off(null, null, this);
  }

  get<K extends keyof State>(name: K): State[K] {
    const json = this.model.get(name);
    if (this.parsed.get(name)?.json !== json) this.parsed.set(name, { json, value: JSON.parse(json) });
    return this.parsed.get(name)?.value as State[K];
  }

  /** The number to show for a line of the source: the one in the editor's gutter. */
  line(line: number): number {
    return line + this.get("code").linesAbove.source;
  }

  ptxLine(line: number): number {
    return line + this.get("code").linesAbove.ptx;
  }

  /** Calls `listener` now, and after every change. */
  watch<K extends keyof State>(name: K, listener: (value: State[K]) => void): void {
    this.model.on(`change:${name}`, () => listener(this.get(name)), this);
    listener(this.get(name));
  }

  /** It has no time limit: Python may be busy with other cells, or replaying a long launch. */
  request<K extends keyof Requests>(
    method: K,
    params: Requests[K][0],
    buffers: ArrayBuffer[] = [],
  ): Promise<Requests[K][1]> {
    const id = `${this.prefix}-${this.sent++}`;
    return new Promise((resolve, reject) => {
      const settle = (reply: Reply) => {
        this.waiting.delete(id);
        if (reply.error === undefined) resolve(reply.result as Requests[K][1]);
        else reject(new Error(reply.error));
      };
      this.waiting.set(id, settle);
      try {
        this.model.send({ id, method, params }, {}, buffers);
      } catch {
        settle({ id, error: "Python has restarted or stopped. Run the cell again." });
      }
    });
  }

  /** A kernel that is busy with a cell reads no requests, but does heed an interrupt. */
  stop(): void {
    if (this.get("progress")?.holdsCell) this.model.widget_manager.kernel?.interrupt();
    this.request("stop", {}).catch(() => {});
  }

  /** A requester for one place on the page: a reply that a later request has overtaken is dropped. */
  latest<K extends keyof Requests>(
    method: K,
    show: (reply: Requests[K][1]) => void,
    fail: (message: string) => void,
  ): (params: Requests[K][0]) => void {
    let newest = 0;
    return (params) => {
      const mine = ++newest;
      this.request(method, params).then(
        (reply) => mine === newest && show(reply),
        (error: Error) => mine === newest && fail(error.message),
      );
    };
  }
}
