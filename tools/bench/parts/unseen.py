"""The same as `models`, for networks that nobody tuned for."""

import networks
from harness import Bench
from report import Table

from parts import models


def measure(bench: Bench) -> Table:
    return models.measure_all(bench, networks.UNSEEN)
