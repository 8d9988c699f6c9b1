// Elements are only ever built here, from text nodes: nothing a user wrote is parsed as HTML.
import type { Fact, Token, Tone } from "./protocol";

export type Child = Node | string | null | false;
type Attributes = Record<string, string | number | undefined>;

function fill<E extends Element>(element: E, classes: string, attributes: Attributes, children: Child[]): E {
  if (classes) element.setAttribute("class", classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined) element.setAttribute(name, String(value));
  }
  return put(element, ...children);
}

/** Replaces the children of `element`. */
export function put<E extends Element>(element: E, ...children: Child[]): E {
  element.replaceChildren(...children.filter((child): child is Node | string => Boolean(child)));
  return element;
}

export function h<K extends keyof HTMLElementTagNameMap>(
  tag: K,
  classes = "",
  attributes: Attributes = {},
  ...children: Child[]
): HTMLElementTagNameMap[K] {
  return fill(document.createElement(tag), classes, attributes, children);
}

export function svg(tag: string, classes: string, attributes: Attributes, ...children: Child[]): SVGElement {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, attributes, children);
}

export function span(classes: string, ...children: Child[]): HTMLElement {
  return h("span", classes, {}, ...children);
}

export function button(text: string, onClick: () => void, label?: string): HTMLButtonElement {
  const element = h("button", "ptx-button", { type: "button", "aria-label": label, title: label }, text);
  element.addEventListener("click", onClick);
  return element;
}

export function tokens(list: Token[]): (HTMLElement | string)[] {
  return list.map((token) => (token[0] === " " ? token.slice(1) : span(`ptx-t-${token[0]}`, token.slice(1))));
}

/** A sentence whose `quoted` parts are set as code. */
export function prose(text: string): Child[] {
  return text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? h("code", "", {}, part) : part));
}

export const GLYPHS: Record<Tone, string> = { good: "✓ ", bad: "✗ ", warn: "⚠ ", plain: "" };

export function fact({ key, text, detail, tone }: Fact): HTMLElement {
  return h("span", `ptx-fact ptx-${tone}`, { "data-fact": key, title: detail || undefined }, GLYPHS[tone] + text);
}

export function clamp(value: number, low: number, high: number): number {
  return Math.max(low, Math.min(high, value));
}

/** The width of a character of the monospaced font, with a little to spare. */
export const CHARACTER_EM = 0.61;

/** Zero while it is hidden. */
export function widthInEms(element: HTMLElement): number {
  return element.clientWidth && element.clientWidth / Number.parseFloat(getComputedStyle(element).fontSize);
}

export function widest(texts: string[]): number {
  return texts.reduce((most, text) => Math.max(most, text.length), 0);
}

export function percent(part: number, whole: number): string {
  return `${(100 * part) / whole}%`;
}

export function count(number: number): string {
  return number.toLocaleString("en-US");
}

export function uniqueId(): string {
  return `ptx-${Math.random().toString(36).slice(2)}`;
}

/** Handles the keys named in `actions`, and keeps them from the notebook. */
export function onKeys(element: HTMLElement, actions: Record<string, () => void>): void {
  element.addEventListener("keydown", (event) => {
    const action = actions[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey || event.shiftKey) return;
    event.preventDefault();
    event.stopPropagation();
    action();
  });
}

/** Calls `action` when a box is left with a new value, and at Enter, which JupyterLab would keep from the box. */
export function onCommit(box: HTMLInputElement, action: () => void): void {
  let entered: string | null = null;
  box.addEventListener("change", () => {
    if (box.value !== entered) action();
    entered = null;
  });
  box.addEventListener("input", () => {
    entered = null;
  });
  onKeys(box, {
    Enter: () => {
      action();
      entered = box.value;
    },
  });
}
