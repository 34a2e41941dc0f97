"""A sum tree that works on whole batches, and needs no compiled extension."""

import numpy as np

from shapewright.envs.values import Array


class SumTree:
    """A binary tree for sampling by priority. Node `i` is the sum of nodes `2i` and `2i + 1`."""

    def __init__(self, size: int) -> None:
        self._depth = (size - 1).bit_length()
        self._first_leaf = 1 << self._depth
        self._nodes = np.zeros(2 * self._first_leaf)

    @property
    def total(self) -> float:
        return float(self._nodes[1])

    def __getitem__(self, leaves: Array) -> Array:
        return np.asarray(self._nodes[self._first_leaf + leaves])

    def __setitem__(self, leaves: Array, values: Array) -> None:
        """Sets leaves. Their ancestors are recomputed, so rounding errors do not accumulate."""
        nodes = self._first_leaf + leaves
        self._nodes[nodes] = values
        for _ in range(self._depth):
            nodes = nodes // 2
            self._nodes[nodes] = self._nodes[2 * nodes] + self._nodes[2 * nodes + 1]

    def find(self, amounts: Array) -> Array:
        """Returns the leaf at which the cumulative sum exceeds each amount, never a zero leaf."""
        nodes = np.ones(len(amounts), np.int64)
        for _ in range(self._depth):
            left = self._nodes[2 * nodes]
            goes_right = (amounts >= left) & (self._nodes[2 * nodes + 1] > 0)
            amounts = amounts - left * goes_right
            nodes = 2 * nodes + goes_right
        return nodes - self._first_leaf
