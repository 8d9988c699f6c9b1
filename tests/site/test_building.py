"""What `ptxlab site` takes from an instructor's folder, and what it leaves in theirs. Nothing here fetches."""

import json
from pathlib import Path

import nbformat
import pytest

import ptxlab
from ptxlab.cli import main, site
from ptxlab.cli.site import fetching, notebooks


def notebook(source="print('é')"):
    return nbformat.writes(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)]))


def fill(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def listing(folder):
    return {path.relative_to(folder).as_posix(): path.read_text() for path in folder.rglob("*") if path.is_file()}


def test_students_get_all_but_solutions_hidden_files_and_the_site_itself(tmp_path):
    given = ["a b.ipynb", "build/data.csv", "week 2/é.ipynb"]
    held = ["Solutions/a.ipynb", "week 2/solutions/b.ipynb", ".ipynb_checkpoints/a.ipynb", ".env", "out/files/c.ipynb"]
    fill(tmp_path, dict.fromkeys(given + held, notebook()))
    assert list(notebooks.gather(tmp_path, tmp_path / "out")) == list(map(Path, given))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_notebook_is_the_same_however_it_was_saved(tmp_path, encoding):
    text = notebook()
    fill(tmp_path, {"a.ipynb": text.replace("\n", "\r\n").encode(encoding)})
    (data,) = notebooks.gather(tmp_path, tmp_path / "out").values()
    published = json.loads(data.decode("utf-8"))
    assert published["cells"] == json.loads(text)["cells"]
    assert published["metadata"]["kernelspec"]["name"] == "python"


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({}, "--notebooks takes a folder"),
        ({"notes.txt": "", "solutions/a.ipynb": notebook()}, "has no notebook"),
        ({"a.ipynb": notebook()[:-9]}, "a.ipynb is not a notebook"),
        ({"a.ipynb": "[]"}, "a.ipynb is not a notebook"),
        ({"a.ipynb": notebook("### BEGIN SOLUTION\nx = 1\n### END SOLUTION")}, "cell 1 of"),
        ({"a.ipynb": notebook("### BEGIN HIDDEN TESTS")}, "generate_assignment"),
        ({"a.ipynb": notebook(), "big.npy": bytes(2 << 20)}, "over 1 MB"),
    ],
)
def test_a_folder_that_is_unfit_to_publish_is_refused(tmp_path, capsys, monkeypatch, files, words):
    monkeypatch.setattr(notebooks, "MAX_BYTES", 1 << 20)
    assert main(["site", str(tmp_path / "out"), "--notebooks", str(fill(tmp_path / "mine", files))]) == 2
    assert words in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_a_folder_of_other_files_is_left_alone(tmp_path, capsys):
    fill(tmp_path, {"index.html": "mine"})
    assert main(["site", str(tmp_path)]) == 2
    assert "new or empty folder" in capsys.readouterr().err and listing(tmp_path) == {"index.html": "mine"}


def test_building_again_withdraws_old_files_and_keeps_the_owners(tmp_path):
    folder = tmp_path / "site"
    site.publish(fill(tmp_path / "old", {"index.html": "old", "files/exam/a.ipynb": "a"}), folder)
    fill(folder, {"CNAME": "mine", "files/notes.txt": "mine"})
    site.publish(fill(tmp_path / "new", {"index.html": "new"}), folder)
    kept = {"CNAME": "mine", "files/notes.txt": "mine"}
    assert listing(folder) == {"index.html": "new", site.MANIFEST: "index.html\n", **kept}


def test_without_node_it_says_so(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert main(["site", str(tmp_path / "out")]) == 1
    assert "needs Node.js" in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_a_pyodide_other_than_the_pinned_one_is_refused(tmp_path, monkeypatch):
    fill(tmp_path, {f"pyodide-{fetching._PYODIDE}.tgz": "something else"})
    monkeypatch.setattr(fetching, "run", lambda *_: "")
    with pytest.raises(ptxlab.BackendError, match="not the file that ptxlab pins"):
        fetching.fetch_pyodide(tmp_path, tmp_path)
