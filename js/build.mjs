// Bundles the card into the Python package, which therefore installs without Node.
import { build } from "esbuild";

await build({
  entryPoints: [
    { in: "src/index.ts", out: "card" },
    { in: "css/card.css", out: "card" },
  ],
  outdir: "../ptxlab/notebook/static",
  bundle: true,
  minify: true,
  format: "esm",
  target: ["chrome111", "firefox121", "safari16.4"],
});
