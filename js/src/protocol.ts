// What Python sends. `ptxlab/notebook/` builds each of these under the same name.

/** A piece of highlighted text: one letter for its kind, then the text. */
export type Token = string;

export interface Row {
  /** The PTX line that this row is, or came from. */
  line: number | null;
  tokens: Token[];
  /** Set on a source line, which heads the instructions made from it. */
  heading?: boolean;
  /** Key into `Code.help`. */
  mnemonic?: string;
  /** The number of the source line that a heading shows. */
  source?: number | null;
  /** That number as the editor shows it. */
  tag?: number;
  /** Shown in the margin in place of `line`. */
  label?: string;
}

export interface Register {
  name: string;
  type: string;
  variable: string;
  /** Runs of PTX lines, both ends included. */
  live: [number, number][];
  writes: number[];
  reads: number[];
}

export interface Declaration {
  line: number;
  tokens: Token[];
  registers: Register[];
}

export interface Code {
  name: string;
  text: string;
  rows: Row[];
  help: Record<string, string>;
  declarations: Declaration[];
  /** The first and the last line of the kernel's instructions. */
  span: [number, number];
  /** What the editor's gutter adds to a line's number: the magic's own line. PTX has it only if it is the source. */
  linesAbove: { source: number; ptx: number };
  peak: number;
  archs: string[];
  arch: string;
  exportsCuda: boolean;
  /** It has fragments or tiles to draw. */
  hasLayouts: boolean;
}

export type Tone = "good" | "bad" | "warn" | "plain";

/** One item of the status line. */
export interface Fact {
  key: string;
  text: string;
  detail: string;
  tone: Tone;
}

export interface Message {
  tone: Tone;
  label: string;
  text: string;
  excerpt: string;
  ptxLine: number | null;
  /** Its place in the run's findings, if it is one. */
  finding: number | null;
}

/** Bits of an element's marks. */
export const CHANGED = 1;
export const UNWRITTEN = 2;
export const WRONG = 4;

export type Radix = "dec" | "hex" | "bits";

/** A window on an array, seen as a matrix whose columns are the last axis. */
export interface Page {
  row: number;
  column: number;
  radix: Radix;
  rowLabels: string[];
  marks: number[][];
  before: string[][] | null;
  actual: string[][];
  expected: string[][] | null;
}

/** Base64 bytes that place each sample between `low` (0) and `high` (254). 255 is no value. */
type Levels = string;
export const TOP_LEVEL = 254;

export interface Picture {
  width: number;
  height: number;
  low: string;
  high: string;
  marks: string;
  actual: Levels;
  before: Levels | null;
  expected: Levels | null;
}

export interface Output {
  name: string;
  type: string;
  rows: number;
  columns: number;
  shape: number[];
  changed: number;
  /** Null unless the run kept track of which elements it wrote. `changed` then counts those. */
  unwritten: number | null;
  wrong: number;
  firstWrong: [number, number] | null;
  picture: Picture;
  page: Page;
}

export interface Result {
  facts: Fact[];
  /** Small print: why this back end, how the shape was chosen, what was taken from the notebook. */
  notes: string[];
  messages: Message[];
  stdout: string;
  outputs: Output[];
  /** Shown when there is nothing else. */
  placeholder: string;
  /** Changes when the block or the shared memory does, and with them the occupancy. */
  launch: string;
}

/** `null` while nothing runs; the fraction is null where it is not known. A cell waits for its first run. */
export type Progress = { fraction: number | null; holdsCell: boolean } | null;

export interface Listed {
  text: string;
  rows: Row[];
}

export interface ListedLaunch {
  number: number;
  name: string;
  shape: string;
  /** As the editor numbers it. */
  line: number | "";
  stream: string;
  time: string;
  facts: Fact[];
}

export interface Program {
  facts: Fact[];
  /** `launch` is the number of the launch that a message is about. */
  messages: (Message & { launch?: number | null })[];
  stdout: string;
  notes: string[];
  launches: ListedLaunch[];
  chosen: number | null;
}
