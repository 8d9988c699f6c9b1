// What `ptxlab/notebook/layouts.py` sends.

/** An instruction, or else an array. Each part has a picture. */
export interface LayoutEntry {
  title: string;
  ptxLine: number | null;
  line: number | null;
  parts: string[];
}

/** Neighbouring elements that one register of one lane holds. */
export interface Held {
  row: number;
  column: number;
  width: number;
  lane: number;
  register: number;
}

export interface Fragment {
  kind: "fragment";
  name: string;
  caption: string;
  holder: "lane" | "thread";
  registers: string[];
  /** Of each panel. */
  rows: number;
  columns: number;
  panels: { title: string; firstRow: number; cells: Held[] }[];
}

/** 16 bytes: where they are in the tile, and in memory. */
export interface Chunk {
  row: number;
  column: number;
  byte: number;
  /** Index into `Tile.lines`. */
  line: number;
  /** Which four banks. */
  slot: number;
  /** The passes that it and the seven chunks above or below it need. */
  ways: number;
}

export interface Tile {
  kind: "tile";
  name: string;
  caption: string;
  rows: number;
  columns: number;
  /** Elements; 0 if each column is a matrix of its own. */
  perChunk: number;
  /** The first byte of each line of 128. */
  lines: number[];
  cells: Chunk[];
}

export type Layout = Fragment | Tile;
