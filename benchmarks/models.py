"""Measures the public models beside CMSIS-NN, and rewrites the tables in docs/performance.md.

python benchmarks/models.py FOLDER, where FOLDER holds the models and baselines.tsv
"""

import csv
import sys
from pathlib import Path
from statistics import geometric_mean

from tables import publish

import surebit

COMPILERS = {"GCC": "arm-none-eabi-gcc", "clang": None}


def main(folder):
    with (folder / "baselines.tsv").open() as file:
        peers = [
            r for r in csv.DictReader(file, delimiter="\t") if (r["peer"], r["target"]) == ("cmsis-nn", "cortex-m4")
        ]
    rows = []
    for compiler, cc in COMPILERS.items():
        ratios = []
        for peer in peers:
            ours = surebit.bench(surebit.compile(folder / f"{peer['model']}.tflite", "cortex-m4"), cc=cc)
            ram = ours.ram_bytes + ours.stack_bytes
            ratios.append(
                (int(peer["cycles"]) / ours.cycles, ours.flash_bytes / int(peer["flash"]), ram / int(peer["ram"]))
            )
            rows.append([peer["model"], compiler, f"{ours.cycles:,}", f"{ours.flash_bytes:,}", f"{ram:,}"])
            rows[-1] += [f"{ratio:.2f}x" for ratio in ratios[-1]]
        rows.append(
            [
                "**Geometric mean**",
                compiler,
                "",
                "",
                "",
                *(f"**{geometric_mean(r):.2f}x**" for r in zip(*ratios, strict=True)),
            ]
        )
    publish("cortex-m4", ["Model", "Compiler", "Cycles", "Flash", "RAM", "Speed", "Flash", "RAM"], rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
