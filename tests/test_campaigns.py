"""A quick slice of each campaign in docs/testing.md."""

from collections import Counter

import damage_campaign
import graph_campaign
import pytest


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("seed", "target"), [(0, "host"), (1, "cortex-m4"), (2, "cortex-m0plus"), (5, "cortex-m4"), (9, "host")]
)
def test_random_graphs(path, seed, target):
    pytest.importorskip("tflite_micro")
    assert not graph_campaign.trial(path, seed, target).fault


def test_damaged_files(tool):
    tool("gcc")
    seeds = range(len(damage_campaign.ORIGINALS))
    outcomes = Counter(outcome for seed in seeds for _, outcome in damage_campaign.outcomes(seed))
    assert set(outcomes) == {"read", "refused"}
