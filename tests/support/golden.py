"""Reference values for the metrics and the statistics, from `nc_golden.json`."""

import json
from pathlib import Path

import pytest
import torch

from ncray.metrics.neural_collapse import two_sided

GOLDEN = json.loads(Path(__file__).with_name("nc_golden.json").read_text())
CASES = GOLDEN["cases"]
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])


def tensors(case):
    dtype = getattr(torch, case["dtype"])
    weight = torch.tensor(case["W"], dtype=dtype).double()
    bias = torch.tensor(case["bias"] or [0] * len(weight), dtype=dtype).double()
    return torch.tensor(case["features"], dtype=dtype), torch.tensor(case["labels"]), *two_sided(weight, bias)


def assert_golden(case, got, names):
    for name in names:
        wanted = case["expected"][name]
        if wanted is None:
            assert got[name] is None, name
        else:
            assert got[name] == pytest.approx(wanted, rel=case["rtol"], abs=case["atol"]), name
