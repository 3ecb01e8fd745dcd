"""The code in the README and the manual runs as it is written, and the API reference is whole."""

import importlib
import inspect
import re
import shlex
import shutil
from pathlib import Path

import pytest

import xpnet
from c_programs import STRICT, tool
from real_data import load_or_skip, outside_file
from real_images import weights_of
from xpnet import cli

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]

# What is not run here, and why. Any other shell command or language fails the test.
OTHER_COMMANDS = {
    r"python3 -m venv ": "installs; .ci/run runs the README's two commands",
    r"pip ": "installs",
    r"python examples/": "takes up to minutes; test_examples.py runs the scripts briefly",
    r"python -m ci\.benchmarks": "takes minutes on an idle machine; .ci/run starts the harness",
    r"mkdocs ": ".ci/run builds the site",
    r"mpiexec ": "needs a launcher; tests/distributed runs the page's script and the command",
    r"srun ": "needs Slurm",
    r"ci/gpu ": "needs a GPU",
    r"ci/emulate ": "takes over an hour; .ci/run runs a part",
    r"ci/(installs|arm|wine)": "installs other Pythons or an emulator",
    r"actionlint": "a checker that is installed apart",
}
OTHER_LANGUAGES = {"text": "output or a diagram", "json": "part of a file"}
# A Python block that insists on CuPy runs only in the GPU's case of the test.
NEEDS_GPU = re.compile(r'backend="cupy"\)|get_backend\("cupy"')

# The reader's own files, and the files under XPNET_DATA that stand for them.
FILES = {
    "titanic-train.csv": "tables/titanic-train.csv",
    "titanic-test.csv": "tables/titanic-test.csv",
    "mnist.keras": "models/mnist-keras3.keras",
    "chelsea.png": "photos/chelsea.png",
    "coffee.png": "photos/coffee.png",
}


def blocks(page):
    """Yield each fenced block's language and code. Blank lines keep the page's line numbers."""
    text = page.read_text(encoding="utf-8")
    for found in re.finditer(r"^( *)```(\w*)\n(.*?)^\1```", text, re.DOTALL | re.MULTILINE):
        code = re.sub(f"(?m)^{found[1]}", "", found[3])
        yield found[2], "\n" * text.count("\n", 0, found.start(3)) + code


def commands(code):
    lines = (shlex.split(line, comments=True) for line in code.splitlines())
    return [shlex.join(words) for words in lines if words]


def steps(page):
    """Yield the language and the text of the page's programs and `xpnet` commands, in order."""
    for language, code in blocks(page):
        if language in ("python", "c"):
            yield language, code
        elif language == "sh":
            yield from (("sh", line) for line in commands(code) if line.startswith("xpnet "))


def supply(code):
    """Put the files that `code` reads in the current folder, so that nothing is downloaded."""
    for name, source in FILES.items():
        if name in code:
            shutil.copyfile(outside_file(*source.split("/")), name)
    for name in re.findall(r'load\("(mnist|fashion-mnist)"', code):
        load_or_skip(name)
    if "resnet18" in code.lower():
        weights_of(xpnet.applications.ResNet18)
    if "photos" in code:
        image = importlib.import_module("PIL.Image")
        fashion = xpnet.datasets.load("fashion-sample")
        for folder, label, count in [("photos/a", 0, 5), ("photos/b", 1, 5), ("new-photos", 1, 1)]:
            Path(folder).mkdir(parents=True, exist_ok=True)
            for n, pixels in enumerate(fashion.x_train[fashion.y_train == label][:count]):
                image.fromarray(pixels[..., 0]).save(f"{folder}/{n}.png")


def run_c(code):
    Path("main.c").write_text(code, encoding="utf-8")
    tool("cc", *STRICT, "-Iout", "main.c", "out/net.c", "-lm", "-o", "main")
    assert tool(str(Path("main").resolve()))


def run_command(line):
    with pytest.raises(SystemExit) as ending:
        cli.main(shlex.split(line)[1:])
    assert ending.value.code == 0, line


def name_of(page):
    return page.relative_to(ROOT).as_posix()


@pytest.mark.parametrize("backend", ["numpy-compiled", "cupy-compiled"], indirect=True)
@pytest.mark.parametrize("page", [page for page in PAGES if any(steps(page))], ids=name_of)
def test_the_code_runs(backend, page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XPNET_TRACEBACK", "1")
    names = {"__name__": "__main__"}
    supply("\n".join(code for _, code in steps(page)))
    for language, code in steps(page):
        if language == "sh":
            run_command(code)
        elif language == "c":
            run_c(code)
        elif backend.id.startswith("cupy") or not NEEDS_GPU.search(code):
            exec(compile(code, str(page), "exec"), names)
    for name, test in names.items():
        if name.startswith("test_"):
            test(backend)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_what_is_not_run_has_a_reason(page):
    for language, code in blocks(page):
        assert language in {"python", "c", "sh", *OTHER_LANGUAGES}
        for line in commands(code) if language == "sh" else []:
            assert any(re.match(start, line) for start in ["xpnet ", *OTHER_COMMANDS]), line
            for script in re.findall(r"examples/\w+\.py", line):
                assert (ROOT / script).exists()


def test_the_readme_links_to_every_page_and_to_nothing_missing():
    text = (ROOT / "README.md").read_text(encoding="utf-8")
    linked = {ROOT / path for path in re.findall(r"\]\(([\w./-]+)[#)]", text)}
    assert [path for path in linked if not path.exists()] == []
    assert set((ROOT / "docs").glob("*.md")) <= linked


def in_the_reference():
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    return re.findall(r"^::: xpnet\.(\w+)$", text, re.MULTILINE)


def test_the_reference_has_every_public_name():
    # What xpnet.models holds is there as xpnet.Model, xpnet.Sequential and xpnet.load.
    assert set(dir(xpnet)) - set(in_the_reference()) == {"models"}


def public(thing, path):
    """Yield the dotted names and the objects of `thing` and of everything public in it."""
    yield path, thing
    if inspect.ismodule(thing):
        names = getattr(thing, "__all__", vars(thing))
    else:
        names = dir(thing) if inspect.isclass(thing) else []
    for name in names:
        member = getattr(thing, name, None)  # A Keras method that xpnet lacks raises.
        code = member.fget if isinstance(member, property) else member
        defined = inspect.isclass(code) or inspect.isfunction(code) or inspect.ismethod(code)
        if defined and code.__module__.startswith("xpnet") and not name.startswith("_"):
            yield from public(member, f"{path}.{name}")


@pytest.mark.parametrize("name", in_the_reference())
def test_every_public_name_has_a_docstring(name):
    found = public(getattr(xpnet, name), name)
    # A method may inherit its docstring. A class needs its own.
    own = {path: x.__doc__ if inspect.isclass(x) else inspect.getdoc(x) for path, x in found}
    assert [path for path, text in own.items() if not text] == []
