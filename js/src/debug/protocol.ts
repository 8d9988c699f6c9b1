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
