"""The commands. Each checks its outputs, makes one call, and shows what came of it."""

import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

import xpnet
from xpnet._base.arguments import suggestion
from xpnet._base.text import first_few
from xpnet.auto.tables import threshold_for
from xpnet.cli import outputs, terminal
from xpnet.cli.info import describe_machine, installed_version
from xpnet.cli.table_options import with_table_options
from xpnet.data.tables.writing import write_csv
from xpnet.distributed.strategy import strategy_for
from xpnet.storage import atomic_write

app = typer.Typer(
    help="Train a neural network on a table or a folder of images, and put it to use.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def check_data_name(data: str) -> str:
    """Catch a misspelt data set, which would otherwise be reported as a missing file."""
    names = xpnet.datasets.names()
    if data not in names and not Path(data).suffix and not Path(data).expanduser().exists():
        raise FileNotFoundError(
            f"There is no file, folder or data set called {data!r}.{suggestion(data, names)} The "
            f"data sets are {first_few(names)}."
        )
    return data


Data = Annotated[
    str,
    Argument(
        metavar="DATA",
        callback=check_data_name,
        help="A table, a folder of images, or a data set's name.",
    ),
]
ModelFile = Annotated[str, Argument(metavar="MODEL", help="A file that `xpnet train` has written.")]
Backend = Annotated[str | None, Option(metavar="NAME", help="numpy, cupy, cupy:N or auto.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Threshold = Annotated[
    str | None,
    Option(
        metavar="[CLASS=]P",
        help="Answer CLASS from this probability on. By default CLASS is the second of two.",
    ),
]
Overwrite = Annotated[
    bool | None, Option("--overwrite", help="Replace files that xpnet did not write.")
]


def column_option(help: str, *names: str) -> Any:
    return Option(*names, metavar="COLUMN", help=f"{help} May be repeated.")


def by_class(option: str, entries: list[str]) -> dict[str, float]:
    """Read entries such as "yes=5". A class's own name may hold "=", as "<=50K" does."""
    parts = [entry.rpartition("=") for entry in entries]
    try:
        return {name: float(value if equals else "") for name, equals, value in parts}
    except ValueError:
        raise ValueError(
            f"{option} takes a class and a number, as in yes=0.3, not {first_few(entries)}."
        ) from None


def parse_threshold(text: str | None) -> Any:
    try:
        return None if text is None else float(text)
    except ValueError:
        return by_class("--threshold", [text or ""])


def parse_class_weight(entries: list[str] | None) -> Any:
    if entries == ["balanced"]:
        return "balanced"
    return by_class("--class-weight", entries) if entries else None


def note_threshold(model: xpnet.Model, given: Any) -> None:
    """Say which class a threshold applies to."""
    if threshold := threshold_for(model, given):
        terminal.print_note(threshold.describe(model.classes or range(threshold.place + 1)))


def show_version(asked: bool) -> None:
    if asked:
        terminal.print_result(f"xpnet {installed_version()}")
        raise typer.Exit


@app.callback()
def common(
    version: Annotated[
        bool, Option("--version", callback=show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


@app.command()
@with_table_options
def train(
    data: Data,
    target: Annotated[
        list[str] | None, column_option("What to predict: a name, or a position from 1.")
    ] = None,
    out: Annotated[
        str | None, Option(metavar="MODEL", help="By default, DATA's name with .xpnet.")
    ] = None,
    task: Annotated[
        Literal["classification", "regression"] | None,
        Option(case_sensitive=False, help="By default, worked out from the target."),
    ] = None,
    ignore: Annotated[list[str] | None, column_option("Do not learn from a column.")] = None,
    keep: Annotated[list[str] | None, column_option("Use a column that would be left out.")] = None,
    split: Annotated[
        str | None,
        Option(
            metavar="random|time|COLUMN",
            help="How to hold rows out. By default, by time if they are in date order.",
        ),
    ] = None,
    class_weight: Annotated[
        list[str] | None,
        Option(metavar="balanced|CLASS=N", help="Let a class count for more. May be repeated."),
    ] = None,
    threshold: Threshold = None,
    max_size: Annotated[
        str | None, Option(metavar="SIZE", help="The most that the model may take as C, as 16KB.")
    ] = None,
    epochs: Annotated[int | None, Option(metavar="N", help="By default, worked out.")] = None,
    seed: Annotated[int, Option(metavar="N", help="Fixes the split and the training.")] = 0,
    refit: Annotated[bool, Option(help="After scoring, train anew on all a table's rows.")] = True,
    pretrained: Annotated[
        str | None, Option(metavar="NAME", help="For images, start from resnet18 or resnet50.")
    ] = None,
    image_size: Annotated[
        int | None, Option(metavar="N", help="The side that images are resized to.")
    ] = None,
    checkpoint: Annotated[
        str | None, Option(metavar="FOLDER", help="Save progress there, and resume from it.")
    ] = None,
    backend: Backend = None,
    distributed: Annotated[
        bool, Option("--distributed", help="Under mpiexec or srun, train one model on all ranks.")
    ] = False,
    report: Annotated[
        str | None, Option(metavar="FILE.html", help="Write a page with scores and plots.")
    ] = None,
    overwrite: Overwrite = None,
    json: Json = False,
    quiet: Annotated[bool, Option("--quiet", help="Show no progress.")] = False,
    **reading: Any,
) -> None:
    """Train a model, score it on held-out rows, and save it."""
    ranks = strategy_for(distributed)  # First, so that no rank can exit unnoticed.
    out = outputs.model_path(data, out)
    outputs.check([] if ranks.rank else [out, report], [data], overwrite)
    if report is not None:
        if outputs.suffix(report) not in (".html", ".htm"):
            raise ValueError(f"--report writes a web page, so {report!r} must end in .html.")
        from xpnet.auto.report import check_report, write_report

        if not ranks.rank:
            check_report(report)
    result = xpnet.auto.train(
        data,
        target or None,
        task=task,
        ignore=ignore or None,
        keep=keep or None,
        split=split,
        class_weight=parse_class_weight(class_weight),
        threshold=parse_threshold(threshold),
        max_size=max_size,
        epochs=epochs,
        seed=seed,
        refit=refit,
        pretrained=pretrained,
        image_size=image_size,
        checkpoint=checkpoint,
        backend=backend,
        distributed=distributed or None,
        verbose=0 if quiet else "auto",
        **reading,
    )
    if ranks.rank:
        return
    result.model.save(out, overwrite=overwrite)
    for note in result.notes:
        terminal.print_note(note)
    terminal.print_message(f"Saved the model as {out}")
    if report is not None:
        write_report(result, report, overwrite=overwrite)
        terminal.print_message(f"Saved the report as {report}")
    if json:
        terminal.print_json({**result.to_dict(), "model": out})
    else:
        guess = "commonest class" if result.task == "classification" else "mean"
        terminal.print_result(
            f"{result.task.capitalize()}, scored on {len(result.held_y):,} held-out rows. "
            f"The baseline always gives the {guess}."
        )
        terminal.print_scores(result.scores, result.baseline)
        terminal.print_importance(result.importance, result.task == "classification")


@app.command()
@with_table_options
def evaluate(
    model: ModelFile,
    data: Data,
    target: Annotated[list[str] | None, column_option("By default, the one trained on.")] = None,
    threshold: Threshold = None,
    backend: Backend = None,
    json: Json = False,
    **reading: Any,
) -> None:
    """Score a model on labelled data."""
    loaded = xpnet.load(model, backend=backend)
    cutoff = parse_threshold(threshold)
    scores = xpnet.auto.evaluate(loaded, data, target or None, threshold=cutoff, **reading)
    note_threshold(loaded, cutoff)
    if json:
        terminal.print_json(scores.to_dict())
    else:
        terminal.print_scores(scores)


@app.command()
@with_table_options
def predict(
    model: ModelFile,
    data: Data,
    out: Annotated[
        str | None, Option(metavar="FILE", help="A .csv or .tsv file. By default, the screen.")
    ] = None,
    copy: Annotated[
        list[str] | None, column_option("Put a column of DATA, such as an ID, first.")
    ] = None,
    threshold: Threshold = None,
    coverage: Annotated[
        float | None,
        Option(metavar="P", help="The share of values that intervals hold. By default 0.9."),
    ] = None,
    backend: Backend = None,
    **reading: Any,
) -> None:
    """Write CSV with a prediction for each row or image, in order."""
    out = None if out == "-" else out
    outputs.check([out], [model, data], overwrite=True)  # Nothing marks a CSV file as xpnet's.
    if out and outputs.suffix(out) in (".xpnet", ".xls", ".xlsx", ".parquet", ".json", ".gz"):
        raise ValueError(f"Predictions are written as CSV, so name {out} {Path(out).stem}.csv.")
    loaded = xpnet.load(model, backend=backend)
    cutoff = parse_threshold(threshold)
    answers = xpnet.auto.predict(
        loaded, data, copy=copy or None, threshold=cutoff, coverage=coverage, **reading
    )
    note_threshold(loaded, cutoff)
    if out is None:
        write_csv(answers, sys.stdout)
        sys.stdout.flush()
        return
    with atomic_write(out, "w", newline="") as file:
        write_csv(answers, file, "\t" if outputs.suffix(out) == ".tsv" else ",")
    terminal.print_message(f"Saved {len(answers['prediction']):,} predictions as {out}")


@app.command()
def summary(model: ModelFile) -> None:
    """Show a model's layers, what it reads and what it predicts."""
    loaded = xpnet.load(model, backend="numpy")
    loaded.summary(print_fn=terminal.print_result)
    front = loaded.preprocessing
    facts = {
        "Inputs": getattr(front, "features", None),
        "Target": getattr(front, "targets", None),
        "Classes": loaded.classes,
    }
    for name, values in facts.items():
        if values:
            terminal.print_result(f"{name}: {first_few(values, 50)}")
    note_threshold(loaded, None)


@app.command()
@with_table_options
def export(
    model: ModelFile,
    out: Annotated[
        str, Argument(metavar="OUT", help="NAME.onnx, or NAME.c with NAME.h beside it.")
    ],
    quantize: Annotated[
        Literal["int8"] | None, Option(help="For C, compute in integers. Needs --calibration.")
    ] = None,
    calibration: Annotated[
        str | None, Option(metavar="DATA", help="Rows or images for --quantize. All are used.")
    ] = None,
    overwrite: Overwrite = None,
    **reading: Any,
) -> None:
    """Write a model as ONNX or as C."""
    path, kind = Path(out), outputs.suffix(out)
    if kind not in (".onnx", ".c"):
        raise ValueError(f"OUT must end in .onnx or .c, which {out!r} does not.")
    if quantize and kind == ".onnx":
        raise ValueError("--quantize is for C. Leave it out, or let OUT end in .c.")
    if (quantize is None) != (calibration is None) or (reading and calibration is None):
        raise ValueError(
            "Give both --quantize int8 and --calibration DATA, with typical rows or images, or "
            "neither. The options for reading a table apply to that DATA."
        )
    files = [path] if kind == ".onnx" else [path.with_suffix(".c"), path.with_suffix(".h")]
    outputs.check(files, [model, calibration], overwrite)
    loaded = xpnet.load(model, backend="numpy")
    if threshold := threshold_for(loaded, None):
        terminal.print_note(
            f"{threshold.describe(loaded.classes)} Apply that to the export's output."
        )
    if kind == ".onnx":
        xpnet.interop.to_onnx(loaded, path, overwrite=overwrite)
        terminal.print_message(f"Saved the model as {out}")
    else:
        rows = None if calibration is None else xpnet.auto.inputs(loaded, calibration, **reading)
        needs = xpnet.interop.to_c(
            loaded,
            path.parent,
            name=path.stem,
            quantize=quantize,
            calibration=rows,
            overwrite=overwrite,
        )
        terminal.print_result(str(needs))


@app.command()
def info(json: Json = False) -> None:
    """Show the backends and devices, and why a GPU is not usable or not compiled for."""
    facts = describe_machine()
    if json:
        terminal.print_json(facts)
    else:
        terminal.print_result("\n".join(f"{name:<17}{fact}" for name, fact in facts.items()))
