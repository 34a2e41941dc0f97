"""A sum tree that works on whole batches, and needs no compiled extension."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class SumTree:
    """A binary tree of sums, for drawing by priority.

    Node `i` holds the sum of nodes `2i` and `2i + 1`. The leaves come last.
    """

    def __init__(self, size: int) -> None:
        self._depth = (size - 1).bit_length()
        self._first = 1 << self._depth
        self._nodes = np.zeros(2 * self._first)

    @property
    def total(self) -> float:
        return float(self._nodes[1])

    def __getitem__(self, leaves: Array) -> Array:
        values: Array = self._nodes[self._first + leaves]
        return values

    def __setitem__(self, leaves: Array, values: Array) -> None:
        """Sums are worked out anew, not adjusted, so rounding errors do not build up."""
        nodes = self._first + leaves
        self._nodes[nodes] = values
        for _ in range(self._depth):
            nodes = nodes // 2
            self._nodes[nodes] = self._nodes[2 * nodes] + self._nodes[2 * nodes + 1]

    def find(self, amounts: Array) -> Array:
        """The leaves at which the running sum passes each amount. Never one that holds 0."""
        nodes = np.ones(len(amounts), np.int64)
        for _ in range(self._depth):
            left = self._nodes[2 * nodes]
            goes_right = (amounts >= left) & (self._nodes[2 * nodes + 1] > 0)
            amounts = amounts - left * goes_right
            nodes = 2 * nodes + goes_right
        return nodes - self._first
