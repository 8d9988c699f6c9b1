// Runs the cells on stdin in a site's own Pyodide and kernel, and prints each one's outputs as a notebook holds them.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { pathToFileURL } from "node:url";

const sources = await text(process.stdin);
const folder = join(process.argv[2], "static/pyodide");
const { loadPyodide } = await import(pathToFileURL(join(folder, "pyodide.mjs")));
const pyodide = await loadPyodide({ indexURL: folder, stdout: console.error });
const { packages } = JSON.parse(readFileSync(join(folder, "pyodide-lock.json")));
await pyodide.loadPackage(Object.keys(packages), { messageCallback() {} });
pyodide.globals.set("sources", sources);

process.stdout.write(
  await pyodide.runPythonAsync(`
import json, pyodide_kernel

def stream(name, text):
    if not (outputs and outputs[-1].get("name") == name):
        outputs.append({"output_type": "stream", "name": name, "text": ""})
    outputs[-1]["text"] += text

def display(data, metadata=None, transient=None):
    outputs.append({"output_type": "display_data", "data": {"text/plain": data.get("text/plain", "")}})
    if transient:
        updatable[transient.get("display_id")] = outputs[-1]

def update(data, metadata, transient):
    updatable[transient["display_id"]]["data"]["text/plain"] = data["text/plain"]

shell, cells, updatable = pyodide_kernel.ipython_shell, [], {}
pyodide_kernel.stdout_stream.publish_stream_callback = pyodide_kernel.stderr_stream.publish_stream_callback = stream
shell.display_pub.display_data_callback, shell.display_pub.update_display_data_callback = display, update
shell.displayhook.publish_execution_result = lambda count, data, metadata: data and display(data)
shell.send_comm = lambda kind, content, *rest: json.dumps(content, allow_nan=False)
for source in json.loads(sources):
    cells.append(outputs := [])
    reply = await shell.kernel.run(source)
    if reply["status"] == "error":
        name = reply["ename"].removesuffix("'>").rpartition("'")[2].rpartition(".")[2]  # it is the class's repr
        outputs.append({"output_type": "error", "ename": name, "evalue": reply["evalue"], "traceback": reply["traceback"]})
json.dumps(cells)
`),
);
