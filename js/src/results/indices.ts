import { count } from "../dom";

/** The element that `text` names, counted through the flattened array; or, as a string, what is wrong with it. */
export function parseIndex(text: string, name: string, shape: number[]): number | string {
  const inside = /^[^[(]*[[(](.*)[\])]\s*$/.exec(text)?.[1] ?? text;
  const words = inside.split(/[\s,;[\]]+/).filter(Boolean);
  const extents = words.length === 1 ? [shape.reduce((size, extent) => size * extent, 1)] : shape;
  if (words.length !== extents.length || !words.every((word) => /^\d+$/.test(word))) {
    const example = shape.map((extent) => extent - 1).join(", ");
    return `\`${text.trim().slice(0, 30)}\` is not an index of \`${name}\`; the last is \`${example}\`.`;
  }
  const axis = extents.findIndex((extent, at) => Number(words[at]) >= extent);
  if (axis >= 0) {
    const where = extents.length > 1 ? `axis ${axis} of \`${name}\`` : `\`${name}\``;
    return `${words[axis]?.slice(0, 30)} is past the end: ${where} has ${count(extents[axis] ?? 0)} elements.`;
  }
  return extents.reduce((flat, extent, at) => flat * extent + Number(words[at]), 0);
}
