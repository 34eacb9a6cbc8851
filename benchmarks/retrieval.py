"""Recall at 5 of `knowledge search`, on the installed source of httpx."""

import ast
import sys
import tempfile
from pathlib import Path

import httpx
import yaml

from legate import Legate

SOURCE = Path(httpx.__file__).parent
QUESTIONS = yaml.safe_load(Path(__file__).with_name("retrieval_questions.yaml").read_bytes())
MODES = ("text", "embeddings", "both")


def spans(label):
    """The lines of each definition that `file:name` stands for."""
    path, name = label.split(":")
    nodes = ast.walk(ast.parse((SOURCE / path).read_bytes()))
    kinds = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
    found = [
        (path, n.lineno, n.end_lineno) for n in nodes if isinstance(n, kinds) and n.name == name
    ]
    assert found, f"httpx {httpx.__version__} has no {label}"
    return found


def missed(app, questions, mode):
    """Those for which none of the first five passages overlaps a definition that answers it."""
    return [
        question
        for question, labels in questions.items()
        if not any(
            hit.path == path and hit.start_line <= end and start <= hit.end_line
            for hit in app.knowledge.search(question, limit=5, mode=mode)
            for label in labels
            for path, start, end in spans(label)
        )
    ]


def main():
    with tempfile.TemporaryDirectory() as home, Legate(home=home) as app:
        app.resources.add("httpx", "directory", SOURCE)
        (done,) = app.knowledge.index()
        print(f"httpx {httpx.__version__}: {len(done.added)} files, {done.embedded} passages")
        for name in sys.argv[1:] or QUESTIONS:
            for mode in MODES:
                lost = missed(app, QUESTIONS[name], mode)
                print(f"{name}, {mode}: {1 - len(lost) / len(QUESTIONS[name]):.2f}")
                print("".join(f"  missed: {each}\n" for each in lost) * (mode == "both"), end="")


if __name__ == "__main__":
    main()
