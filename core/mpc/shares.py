"""One party's arithmetic and Boolean secret shares, with only their non-interactive operations.

`ArithmeticShares(words)` and `BooleanShares(words)` assert that the two parties' `words` form a
sharing, and `.words` reads the local share. Audit those steps manually; mypy checks the rest.
"""

from collections.abc import Iterable, Iterator
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

# NumPy's stubs lose the sign at every shift, so the dtype is left open.
Words = NDArray[Any]
"""An array of uint64: numbers modulo 2^64, or bits."""

PublicOperand = int | np.uint64 | Words
"""A plaintext operand that is equal at both parties."""


class Shares:
    """`add` combines the two parties' words. As in NumPy, a slice is a view."""

    add: ClassVar[np.ufunc]
    subtract: ClassVar[np.ufunc]
    # NumPy refuses to mix these with a plaintext array.
    __array_ufunc__ = None

    def __init__(self, words: Words) -> None:
        self.words, self.shape = words, words.shape

    def __len__(self) -> int:
        return len(self.words)

    def __iter__(self) -> Iterator[Self]:
        return map(type(self), self.words)

    def __getitem__(self, index: Any) -> Self:
        return type(self)(self.words[index])

    def __setitem__(self, index: Any, shares: Self) -> None:
        self.words[index] = shares.words

    def __lshift__(self, shift: PublicOperand) -> Self:
        return type(self)(self.words << shift)

    def copy(self) -> Self:
        return type(self)(self.words.copy())

    def sum(self) -> Self:
        """Sum along the first axis, with this share type's `add`."""
        return type(self)(self.add.reduce(self.words))

    def split(self, sections: int | Words, axis: int = 0) -> list[Self]:
        return [*map(type(self), np.array_split(self.words, sections, axis))]

    @classmethod
    def concatenate(cls, arrays: Iterable[Self], axis: int = 0) -> Self:
        return cls(np.concatenate([array.words for array in arrays], axis))


class ArithmeticShares(Shares):
    """Additive shares modulo 2^64: the secret is the sum of the two parties' words."""

    add, subtract = np.add, np.subtract

    def __add__(self, other: Self) -> Self:
        return type(self)(self.words + other.words)

    def __sub__(self, other: Self) -> Self:
        return type(self)(self.words - other.words)

    def __mul__(self, factor: PublicOperand) -> Self:
        return type(self)(self.words * factor)

    def cumsum(self) -> Self:
        """Return the prefix sums along the last axis."""
        return type(self)(self.words.cumsum(axis=-1))


class BooleanShares(Shares):
    """XOR shares of bits or words: the secret is the XOR of the two parties' words."""

    add = subtract = np.bitwise_xor

    def __xor__(self, other: Self) -> Self:
        return type(self)(self.words ^ other.words)

    def __and__(self, mask: PublicOperand) -> Self:
        return type(self)(self.words & mask)

    def __rshift__(self, shift: PublicOperand) -> Self:
        return type(self)(self.words >> shift)


SharesT = TypeVar("SharesT", bound=Shares)
