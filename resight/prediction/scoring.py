"""The one loop that runs a model over a split, in one process or several."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from resight.console import progress
from resight.errors import Problem, UserError
from resight.runtime import distributed
from resight.runtime.threads import attempt, prefetched


class Batches[Image](NamedTuple):
    """A split's images. Processes take whole batches, so that their number changes no batch, and so no rounding."""

    indices: Sequence[Sequence[int]]
    read: Callable[[int], Image]
    file: Callable[[int], object]
    size: Callable[[Sequence[int]], int] = lambda _: 0
    """A batch's bytes."""

    def mine(self, problems: list[Problem], title: str) -> Iterator[tuple[list[int], list[Image]]]:
        """This process's share, read ahead, with the images' indices. Unreadable ones go to `problems`."""
        mine, total = [self.indices[n] for n in distributed.my_share(len(self.indices))], sum(map(len, self.indices))
        with progress(title) as show:
            read = prefetched(partial(attempt, self.read, self.file), mine, size=self.size)
            for done, (images, unreadable) in enumerate(read, 1):
                problems += unreadable
                if images:
                    yield list(images), list(images.values())
                show(done / len(mine), f"{total} images")

    def run[Result](
        self, model: Callable[[list[int], list[Image]], Result], title: str, tolerant: bool
    ) -> tuple[list[Result], list[Problem]]:
        """Every process's results, one for each batch. An unreadable image is an error or, if `tolerant`, left out."""
        results, problems = [], list[Problem]()
        for indices, images in self.mine(problems, title):
            if problems and not tolerant:
                break
            results.append(model(indices, images))
        shares = distributed.gather((results, problems))
        results, problems = [it for own, _ in shares for it in own], sorted(it for _, own in shares for it in own)
        if problems and not (tolerant and results):
            raise UserError(problems[0].message)
        return results, problems
