"""The flags of the commands that take samples."""

from pathlib import Path
from typing import Annotated

import typer

import surebit

from ..quantize.settings import OVERLAPS

Inputs = Annotated[
    Path | None, typer.Option(metavar="PATH", help="Your own samples: .npy, .npz, .bin, .csv, or a folder of them.")
]
InputValues = Annotated[
    str | None, typer.Option(metavar="codes|real", help="What the numbers in --inputs are. [default: by their type]")
]
Seed = Annotated[int, typer.Option(min=0, help="Seeds the random samples.")]
Against = Annotated[Path | None, typer.Option(metavar="FLOAT", help="The float model, as .onnx or .tflite.")]
Labels = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Each test sample's class, from 0. [default: the array 'labels' in its .npz]"),
]
Calibration = Annotated[
    Path | None,
    typer.Option(metavar="DATA", help="What another tool calibrated the model on, to check it against --data."),
]
Overlap = Annotated[
    str, typer.Option(metavar="|".join(OVERLAPS), help="What to do with test samples that were calibrated on.")
]
Threshold = Annotated[
    float | None, typer.Option(help="For an output of one value: the class is 1 from this real value up.")
]
ResetState = Annotated[
    bool, typer.Option("--reset-state", help="For a model with state: the samples are separate, and not one stream.")
]
DataValues = Annotated[
    str | None, typer.Option(metavar="codes|real", help="What the numbers in --data are. [default: by their type]")
]


def given_inputs(path: Path | None, values: str | None) -> "surebit.InputFiles | None":
    return None if path is None else surebit.InputFiles(path, values)
