import type { Channel } from "../channel";
import { count, h, onKeys, prose, put, span } from "../dom";
import { exportButtons } from "../parts/export";
import { type Layer, Listing } from "../parts/listing";
import { pane, paneTitle, split } from "../parts/pane";
import type { Resources } from "../parts/resources";
import type { Tab } from "../parts/tabs";
import type { Code, Register, Result, Row, Token } from "../protocol";
import { isRegister, RegisterList } from "./registers";

const HINT = "Point at an instruction to have it explained, or at a register to see where it is written and read.";

/** The PTX beside its registers. Pointing at either lights the other. */
export class PtxTab implements Tab {
  readonly title = "PTX";
  readonly panel: HTMLElement;
  readonly tools: HTMLElement[];
  private readonly listing = new Listing("PTX");
  private readonly registers = new RegisterList();
  private readonly peak = span("ptx-peak");
  private readonly help = h("div", "ptx-help", { "aria-live": "polite" });
  private usedOn = new Map<number, Register[]>();
  private pinned: Register | null = null;

  constructor(
    private readonly channel: Channel,
    resources: Resources,
  ) {
    const code = pane("ptx", [], this.listing.element);
    const registers = pane("registers", [paneTitle("Registers"), this.peak], this.registers.element, resources.strip());
    this.panel = h("div", "", {}, split(code, registers), this.help);
    this.tools = exportButtons(() => ({ name: `${channel.get("code").name}.ptx`, text: channel.get("code").text }));
    this.link();
    channel.watch("code", (code) => this.show(code));
    channel.watch("result", (result) => this.listing.setLayer("findings", findingLayer(result)));
  }

  goTo(line: number): void {
    this.listing.moveCursor(this.listing.indexOf(line));
    this.listing.element.focus();
  }

  private show(code: Code): void {
    const first = this.listing.items.length === 0;
    this.usedOn = new Map();
    for (const register of code.declarations.flatMap((declaration) => declaration.registers)) {
      for (const line of new Set([...register.writes, ...register.reads])) {
        this.usedOn.set(line, [...(this.usedOn.get(line) ?? []), register]);
      }
    }
    this.listing.show(code.rows);
    this.registers.show(code);
    put(this.peak, `at most ${count(code.peak)} live at once`);
    this.pin(null);
    if (first) this.listing.reveal(openingRow(code, this.channel.get("result")), true);
  }

  private link(): void {
    this.listing.onPoint = (row, target) => {
      const register = this.registerAt(row, target);
      if (register) this.registers.reveal(this.registers.items.indexOf(register));
      if (register || !row?.mnemonic) this.pointAtRegister(register);
      else this.pointAtInstruction(row);
    };
    this.listing.onChoose = (row, target) => this.pin(this.registerAt(row, target));
    this.registers.onPoint = (entry) => {
      const register = isRegister(entry) ? entry : null;
      const lines = register ? [register.live.at(-1)?.[1], register.live[0]?.[0]] : [];
      for (const line of lines) if (line) this.listing.reveal(this.listing.indexOf(line));
      this.pointAtRegister(register);
    };
    this.registers.onChoose = (entry) => this.pin(isRegister(entry) && entry !== this.pinned ? entry : null);
    onKeys(this.panel, { Escape: () => this.pin(null) });
  }

  private registerAt(row: Row | null, target: Element | null): Register | null {
    if (!row?.line || !target?.matches(".ptx-t-r")) return null;
    return this.usedOn.get(row.line)?.find((register) => register.name === target.textContent) ?? null;
  }

  /** A pinned register stays lit while the pointer is elsewhere, as when scrolling through its uses. */
  private pin(register: Register | null): void {
    this.pinned = register;
    this.panel.toggleAttribute("data-takes-escape", register !== null);
    this.pointAtRegister(null);
  }

  private pointAtRegister(pointed: Register | null): void {
    const register = pointed ?? this.pinned;
    this.listing.setLayer("register", register && registerLayer(register));
    this.registers.light(new Map(register ? [[register, "chosen"]] : []));
    put(this.help, register ? span("", ...prose(describe(register, this.channel))) : span("ptx-hint", HINT));
  }

  private pointAtInstruction({ line, mnemonic, tokens }: Row): void {
    this.pointAtRegister(null);
    const role = (register: Register) => (register.writes.includes(line ?? 0) ? "write" : "read");
    const used = this.usedOn.get(line ?? 0) ?? [];
    this.registers.light(new Map(used.map((register) => [register, role(register)])));
    const first = used.find((register) => role(register) === "write") ?? used[0];
    if (first) this.registers.reveal(this.registers.items.indexOf(first));
    const sentences = [this.channel.get("code").help[mnemonic ?? ""], ...new Set(tokens.flatMap(explainFloat))];
    put(this.help, span("", ...prose(sentences.join(" "))));
  }
}

/** The first finding, or else the first statement: the header and the loading of parameters are much alike in all. */
function openingRow({ rows, span }: Code, { messages }: Result): number {
  const fault = messages.find((message) => message.ptxLine !== null);
  if (fault) return Math.max(0, rows.findIndex((row) => row.line === fault.ptxLine) - 10);
  const body = rows.findIndex((row) => row.line === span[0]);
  const work = rows.findIndex((row, at) => at >= body && row.mnemonic && !/^(ld\.param|cvta)/.test(row.mnemonic));
  const heading = rows.findLastIndex((row, at) => at < work && row.heading);
  return heading >= 0 ? heading : body - 1;
}

function registerLayer({ name, live, writes, reads }: Register): Layer {
  return (line) => {
    const glyph = (reads.includes(line) ? "R" : "") + (writes.includes(line) ? "W" : "");
    if (glyph) return { className: glyph === "R" ? "live read" : "live write", glyph, register: name };
    return live.some(([from, to]) => from <= line && line <= to) ? { className: "live" } : null;
  };
}

function findingLayer({ messages }: Result): Layer {
  return (line) => {
    const tone = messages.find((message) => message.ptxLine === line)?.tone;
    return tone ? { className: tone, glyph: tone === "bad" ? "✗" : "⚠" } : null;
  };
}

/** PTX spells a float as its bits. */
function explainFloat(token: Token): string[] {
  const [, kind, bits] = /^n0(f(?=.{8}$)|d(?=.{16}$))([0-9a-f]+)$/i.exec(token) ?? [];
  if (!kind) return [];
  const view = new DataView(new ArrayBuffer(8));
  view.setBigUint64(0, BigInt(`0x${bits}`));
  const value = kind.toLowerCase() === "d" ? view.getFloat64(0) : view.getFloat32(4);
  const rounded = Array.from({ length: 9 }, (_, digits) => Number(value.toPrecision(digits + 1)));
  const shortest = kind.toLowerCase() === "d" ? value : (rounded.find((each) => Math.fround(each) === value) ?? value);
  return [`\`${token.slice(1)}\` is ${Object.is(value, -0) ? "-0" : shortest}.`];
}

function describe({ name, type, variable, writes, reads }: Register, channel: Channel): string {
  const where = (verb: string, ptxLines: number[]) => {
    const lines = ptxLines.map((line) => channel.ptxLine(line));
    if (lines.length === 0) return `never ${verb}`;
    const more = lines.length > 8 ? ` and ${count(lines.length - 8)} more` : "";
    return `${verb} on PTX line${lines.length > 1 ? "s" : ""} ${lines.slice(0, 8).join(", ")}${more}`;
  };
  const holds = variable ? ` holds \`${variable}\`` : "";
  return `\`${name}\` (${type})${holds}: ${where("written", writes)}; ${where("read", reads)}.`;
}
