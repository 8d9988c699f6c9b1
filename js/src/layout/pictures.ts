import { count, h } from "../dom";
import { Grids, HUES, numbers, swatch } from "./grid";
import type { Chunk, Fragment, Held, Tile } from "./protocol";

const CHUNK_BYTES = 16;
const BANKS_PER_CHUNK = 4;
const SLOTS = 8;
const READ_TOGETHER = 8;

type Tell = (text: string) => void;

/** Each element is numbered by its lane, and coloured by its register. */
export function drawFragment(fragment: Fragment, tell: Tell): HTMLElement[] {
  const { name, holder, registers, rows, columns, panels } = fragment;
  const hint = `A number is the ${holder} that holds the element, and a colour its register. Point at one to light all of that ${holder}'s.`;
  const describe = ({ row, column, width, lane, register, matrix }: Held & { matrix: string }) => {
    const across = width > 1 ? `${column}–${column + width - 1}` : column;
    const which = `register ${register + 1} of ${registers.length}`;
    return `\`${matrix}[${row}, ${across}]\` is in ${holder} ${lane}, in \`${registers[register]}\` (${which}).`;
  };
  const grids = new Grids<Held & { matrix: string }>(
    `Which ${holder} holds each element of ${name}`,
    (a, b) => a.lane === b.lane,
    (held) => tell(held ? describe(held) : hint),
  );
  for (const { title, firstRow, cells } of panels) {
    const step = Math.min(...cells.map((cell) => cell.width));
    const matrix = title && !title.startsWith("warp") ? title : name;
    grids.add(
      title,
      numbers(rows, (row) => firstRow + row),
      numbers(columns / step, (column) => column * step),
      step > 1 ? 2.4 : 1.9,
      cells.map((cell) => ({
        item: { ...cell, row: firstRow + cell.row, matrix },
        row: cell.row,
        column: cell.column / step,
        width: cell.width / step,
        hue: cell.register,
        text: String(cell.lane),
      })),
    );
  }
  tell(hint);
  const keys = registers.slice(0, HUES).map((register, at) => swatch(at, register));
  return [h("div", "ptx-swatches", {}, ...keys, registers.length > HUES && "and so on"), grids.element];
}

/** The same chunks twice: as the tile has them, and as memory does. */
export function drawTile({ name, rows, columns, perChunk, lines, cells }: Tile, tell: Tell): HTMLElement[] {
  const hint =
    "A square is 16 bytes, coloured by its column. Point at one to light the eight rows that are read together.";
  const group = (chunk: Chunk) => Math.floor(chunk.row / READ_TOGETHER);
  const banks = (slot: number) => `${slot * BANKS_PER_CHUNK}–${(slot + 1) * BANKS_PER_CHUNK - 1}`;
  const describe = ({ row, column, byte, slot, ways }: Chunk) => {
    const what = perChunk ? `elements ${column * perChunk}–${(column + 1) * perChunk - 1}` : `matrix ${column}`;
    const where = `bytes ${count(byte)}–${count(byte + CHUNK_BYTES - 1)} of \`${name}\`, in banks ${banks(slot)}`;
    const cost = ways > 1 ? `${ways} of them share banks, so they take ${ways} passes` : "no two share a bank";
    return `Row ${row}, ${what}: ${where}. Of the lit rows, ${cost}.`;
  };
  const grids = new Grids<Chunk>(
    `Where each chunk of the tile is in ${name}`,
    (a, b) => a.column === b.column && group(a) === group(b),
    (chunk) => tell(chunk ? describe(chunk) : hint),
  );
  const square = (item: Chunk, row: number, column: number) => {
    const text = `${item.row},${item.column * (perChunk || 1)}`;
    return { item, row, column, width: 1, hue: item.column, text };
  };
  grids.add(
    perChunk ? "The tile, by row and element" : "By row and matrix",
    numbers(rows, (row) => row),
    numbers(columns, (column) => column * (perChunk || 1)),
    3.2,
    cells.map((chunk) => square(chunk, chunk.row, chunk.column)),
  );
  grids.add(
    `${name}, by byte and bank`,
    lines.map(count),
    numbers(SLOTS, banks),
    3.2,
    cells.map((chunk) => square(chunk, chunk.line, chunk.slot)),
  );
  tell(hint);
  return [grids.element];
}
