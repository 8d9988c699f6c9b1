// What the debugger's tab asks, and what `ptxlab/notebook/debugging.py` answers. Sets of lanes are 32-bit masks.
import type { Output } from "../protocol";

export interface Breakpoint {
  /** Of the source if `isSource`, else of the PTX. */
  line: number;
  isSource: boolean;
  when: string;
}

export type Command =
  | { kind: "stay" }
  | { kind: "step" | "line"; by: number }
  | { kind: "seek"; step: number }
  | { kind: "select"; block: number; warp: number }
  | { kind: "run"; by: number; breakpoints: Breakpoint[] }
  | { kind: "event"; column?: number; by?: number; thread?: number }
  | { kind: "finding" | "link"; index: number }
  | { kind: "whyHeld"; name: string; lane: number }
  | { kind: "why"; array: string; index: number; atEnd: boolean };

export type RowKind = "variables" | "registers";

export interface LaneRow {
  name: string;
  variable: string;
  type: string;
  /** Empty where the lane has not set it. */
  values: string[];
  changed: boolean[];
  isRead?: boolean;
}

/** The warp's steps from `first` on. */
export interface Steps {
  first: number;
  active: number[];
  enabled: number[];
  barriers: number[];
}

export interface WhyLink {
  depth: number;
  /** It starts the history of another input. */
  opens: boolean;
  result: string;
  instruction: string;
  line: number;
  who: string;
}

export interface Why {
  summary: string;
  links: WhyLink[];
}

/** Something that happens at one of a pipeline's events, or lasts from one to another. */
export interface Mark {
  kind: "wait" | "arrive" | "barrier" | "fill" | "drain" | "product" | "read" | "write" | "even" | "odd";
  from: number;
  /** Null if it lasts past the last event. */
  to: number | null;
  /** It should have ended, and never does. */
  isEndless: boolean;
  /** Who starts it, numbered through the grid. */
  thread: number;
  line: number;
  text: string;
  label: string;
}

/** A block's events from `first` up to `stop`. `now` is the one that comes next. */
export interface Pipeline {
  first: number;
  stop: number;
  events: number;
  now: number;
  rows: { group: "warps" | "stages" | "mbarriers"; name: string; state: string; marks: Mark[] }[];
  /** What is left out. */
  cut: string;
}

export interface Moment {
  block: number;
  blocks: number;
  warp: number;
  warps: number;
  /** The name of each lane's thread. */
  threads: string[];
  step: number;
  steps: number;
  /** Null once the warp has left. */
  ptxLine: number | null;
  line: number | null;
  active: number;
  /** The active lanes whose guard holds. */
  enabled: number;
  /** Why the launch stops at this moment, if it does. */
  failure: string;
  timeline: Steps;
  rows: LaneRow[];
  arrays: { name: string; space: string }[];
  memory: Output | null;
  memoryNotes?: string[];
  /** Null unless the kernel has mbarriers or asynchronous work. */
  pipeline: Pipeline | null;
  /** Set by a command that goes to one thread. */
  lane?: number;
  /** The element of `memory` that this thread is about to touch, counted through the flattened array. */
  element?: number;
  note?: string;
  why?: Why;
}

export function has(mask: number, lane: number): boolean {
  return ((mask >>> lane) & 1) === 1;
}
