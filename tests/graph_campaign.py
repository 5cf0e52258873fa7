"""Random graphs of every operator: TFLite Micro against the reference, and that against the C.

PYTHONPATH=examples python tests/graph_campaign.py TARGET FIRST_SEED SEEDS

A seed is one model of several unconnected graphs, so that they share a build. It also picks the type, the goal and
the compiler. A failure is shrunk to the graph and the fewest layers that still show it.
"""

import itertools
import math
import multiprocessing
import sys
import tempfile
import traceback
import warnings
from pathlib import Path

import numpy as np
from random_models import RandomModel
from random_operators import MAKERS, outputs_of
from support import WARNINGS, assert_equals_tflite_micro

import surebit
from surebit.options import GOALS
from surebit.targets import TARGETS

GRAPHS, LAYERS = 5, 4
DIFFERS = 3
# These carry most of the tuned code, so they come up more often.
HEAVY = ["CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "ADD"] * 6


def model_of(path, seed, graphs=range(GRAPHS), layers=LAYERS):
    model, outputs = RandomModel(seed, "int16" if seed % 5 == 4 else "int8"), []
    kinds = [kind for kind in (*MAKERS, *HEAVY) if model.dtype in MAKERS[kind][1]]
    for graph in graphs:
        model.rng = np.random.default_rng([seed, graph])
        made = [model.random_input()]
        for _ in range(layers):
            usable = [x for x in made if x.dtype == model.dtype and x.scale and x.shape and math.prod(x.shape) < 6000]
            x = model.pick(*[usable[-1]] * 4, model.pick(*usable)) if usable else made[0]
            made += outputs_of(MAKERS[model.pick(*kinds)][0](model, x))
        outputs += [made[-1], model.pick(*made[1:])]
    return model.save(path, *dict.fromkeys(outputs))


def _ask_tflite_micro(path):
    try:
        assert_equals_tflite_micro(path, runs=2)
    except AssertionError as error:
        print(str(error)[:300], file=sys.stderr)
        sys.exit(DIFFERS)


def oracle_status(path):
    """In a process of its own, since TFLite Micro aborts on some models."""
    oracle = multiprocessing.get_context("fork").Process(target=_ask_tflite_micro, args=[path])
    oracle.start()
    oracle.join()
    return oracle.exitcode


def fault(path, seed, target, status=None):
    """What is wrong, or None."""
    if (oracle_status(path) if status is None else status) == DIFFERS:
        return "the reference is not TFLite Micro's"
    core = TARGETS[target].core
    cc = (core.gcc if core else "gcc") if seed // len(GOALS) % 2 else None
    try:
        model = surebit.compile(path, target, surebit.Options(optimize=GOALS[seed % len(GOALS)]))
        return surebit.check(model, random=1, seed=seed, cc=cc, cflags=WARNINGS).mismatch
    except Exception:
        return traceback.format_exc(-2)


def shrunk(path, seed, target):
    for layers, graph in itertools.product(range(1, LAYERS + 1), range(GRAPHS)):
        if found := fault(model_of(path, seed, [graph], layers), seed, target):
            return f"graph {graph}, {layers} layers: {found}"
    return f"only as a whole: {fault(model_of(path, seed), seed, target)}"


def main(target, first, count):
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        path, failed, alone = Path(folder, "model.tflite"), 0, 0
        for seed in range(first, first + count):
            status = oracle_status(model_of(path, seed))
            alone += status not in (0, DIFFERS)
            if fault(path, seed, target, status):
                failed += 1
                print(f"{target}, seed {seed}, {shrunk(path, seed, target)}", flush=True)
    print(f"{target}: {count * GRAPHS:,} graphs in {count:,} models; {failed} failed; TFLite Micro refused {alone}")
    return failed


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], *map(int, sys.argv[2:])) > 0)
