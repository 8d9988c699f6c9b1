// Given the folder of a Pyodide, prints as JSON the bytecode of what a first card imports, by each source's path.
// Only Pyodide's own Python can write it, and a browser would otherwise compile it all whenever a notebook opens.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";

const folder = process.argv[2];
const { loadPyodide } = await import(pathToFileURL(join(folder, "pyodide.mjs")));
const pyodide = await loadPyodide({ indexURL: folder, stdout: console.error });
const { packages } = JSON.parse(readFileSync(join(folder, "pyodide-lock.json")));
await pyodide.loadPackage(Object.keys(packages), { messageCallback() {} });

const bytecode = pyodide.runPython(`
import base64, importlib.util, json, marshal, pkgutil, sys

sys.dont_write_bytecode = False  # so that get_code need not compile again
import piplite, pyodide_kernel, ptxlab

for module in pkgutil.walk_packages(ptxlab.__path__, "ptxlab.", onerror=lambda name: None):
    if module.name.split(".")[1] in ("notebook", "analysis", "sim", "builder", "trials"):
        try:
            importlib.import_module(module.name)
        except ImportError:  # a part that has no use in a browser
            pass
import numpy.ma, numpy.random

UNCHECKED = importlib.util.MAGIC_NUMBER + (1).to_bytes(4, "little") + bytes(8)  # PEP 552: the source is not read
found = {}
for module in list(sys.modules.values()):
    spec = getattr(module, "__spec__", None)
    if spec and spec.has_location and spec.origin.endswith(".py"):
        code = UNCHECKED + marshal.dumps(spec.loader.get_code(spec.name))
        name = spec.origin.partition(".zip/" if ".zip/" in spec.origin else "/site-packages/")[2]
        cached = name + "c" if ".zip/" in spec.origin else spec.cached.partition("/site-packages/")[2]
        found[name] = cached, base64.b64encode(code).decode()
json.dumps(found)
`);
process.stdout.write(bytecode);
