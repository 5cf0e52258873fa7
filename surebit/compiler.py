"""From a model file to C."""

import re
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import tvm
from tvm import IRModule

from .codegen.c_files import CModel, check_name, emit_c
from .frontends import load
from .options import DEFAULTS, Options
from .output_folder import BANNER, write_files
from .passes import contract_pipeline, lowering_pipeline

FilePath = str | PathLike[str]


@dataclass(frozen=True)
class CompiledModel(CModel):
    """A model's C, which `check` and `bench` take. `source` is what it must equal, before any optimization."""

    source: IRModule
    options: Options

    def write(self, folder: FilePath) -> None:
        write_files(Path(folder), self.files)


@tvm.instrument.pass_instrument
class _Snapshots:
    def __init__(self, modules: dict[str, IRModule]) -> None:
        self.modules = modules

    def run_after_pass(self, module: IRModule, info: tvm.transform.PassInfo) -> None:
        if info.name.startswith("surebit.") and not info.name.endswith("pipeline"):
            self.modules[info.name.removeprefix("surebit.")] = module


def _default_name(model: FilePath | IRModule) -> str:
    stem = "" if isinstance(model, IRModule) else re.sub(r"[^A-Za-z0-9]+", "_", Path(model).stem).strip("_")[:48]
    return stem if stem[:1].isalpha() else f"model_{stem}".rstrip("_")


def compile(
    model: FilePath | IRModule,
    target: str = "generic",
    options: Options = DEFAULTS,
    *,
    name: str | None = None,
    dump_ir: FilePath | None = None,
) -> CompiledModel:
    """Compiles a model file, or a module from a frontend. Nothing is written but the IR, if that is asked for."""
    name = _default_name(model) if name is None else name
    check_name(name)
    passes = lowering_pipeline(target, options)
    snapshots = {"Import": model if isinstance(model, IRModule) else load(model)}
    with tvm.transform.PassContext(instruments=[_Snapshots(snapshots)] if dump_ir else []):
        source = contract_pipeline(options)(snapshots["Import"])
        compiled = CompiledModel(**vars(emit_c(passes(source), name, options)), source=source, options=options)
    if dump_ir:
        scripts = {
            f"{i:02}_{stage}.py": f"# {BANNER}\n{module.script()}\n"
            for i, (stage, module) in enumerate(snapshots.items())
        }
        write_files(Path(dump_ir), scripts)
    return compiled
