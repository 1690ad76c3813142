"""Collections whose items are made when asked for, so that planning a million mocks makes no million tasks."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class LazySequence(Sequence[T]):
    """`make(number)` for the numbers from 1 to `length`."""

    length: int
    make: Callable[[int], T]

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: Any) -> Any:
        return self.make(range(1, self.length + 1)[index])


@dataclass(frozen=True, eq=False)
class LazyMapping(Mapping[int, T]):
    """`make(number)` by number, for each of `numbers`."""

    numbers: Collection[int]
    make: Callable[[int], T]

    def __len__(self) -> int:
        return len(self.numbers)

    def __iter__(self) -> Iterator[int]:
        return iter(self.numbers)

    def __getitem__(self, number: int) -> T:
        if number not in self.numbers:
            raise KeyError(number)
        return self.make(number)
