"""Moves state between real objects and stand-ins."""

import contextlib
import operator
import pickle
import random
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from sb3_pes.jit.draws import fresh_streams, set_stream, stream_of
from sb3_pes.jit.graph import Untraceable
from sb3_pes.trace.flow import Flow
from sb3_pes.trace.forms import Mismatch
from sb3_pes.trace.heap import Heap, Place, Realizer, address, memory_of
from sb3_pes.trace.library.randomness import STAND_INS
from sb3_pes.trace.paths import MISSING, Path, Shared, assign, follow, step_into
from sb3_pes.trace.values import Buffer, Items, Run, Slot, Store, Stream, Unknown, Value


def read_places(
    flow: Flow, root: object, slots: Mapping[Place, Slot], kept: Iterable[Store] | None = None
) -> dict[Slot, Value]:
    """Copies of what `root` holds in these places. The `kept` stores, by default all that were met, stay themselves."""
    heap = Heap(None)
    if kept is None:
        kept = (each for each in flow.heap.known.values() if each.cls is not None)
    for store in kept:
        if store.path is None or getattr(store, "maker", None):
            continue
        real = follow(store.path, root)
        if isinstance(real, np.ndarray):
            memory = memory_of(real)
            heap.known[address(memory), memory.size, memory.dtype] = store
        elif real is not MISSING:
            heap.known[id(real)] = store

    def copy(real: object) -> Value:
        try:
            return heap.wrap(real, None)
        except Untraceable as error:
            return Unknown(flow.obstacle(*error.args))

    values: dict[Slot, Value] = {}
    for (path, key), (store, _) in slots.items():
        if (holder := follow(path, root)) is MISSING:
            raise Mismatch
        if type(store) is Buffer:
            values[store, key] = memory_of(holder).copy()
        elif type(store) is Items:
            values[store, key] = Run(tuple(map(copy, holder)), store.maxlen)
        else:
            values[store, key] = copy(step_into(holder, key).get(holder, key, MISSING))
    return values


def write_places(root: object, values: Mapping[Slot, Value]) -> None:
    """Put constant values into `root`. What is unknown or shared with other envs stays as it is."""
    real = Realizer(root=root)
    for (store, key), value in values.items():
        if store.path is None or store.path[0] is not None or type(value) is Unknown:
            continue
        holder = follow(store.path, root)
        if type(store) is Buffer:
            memory_of(holder)[:] = value
        elif type(store) is Items:
            holder.clear()
            holder.extend(real(value))
        else:
            assign(holder, step_into(holder, key), real(value))


def add_to(root: object, place: Place, change: float) -> None:
    holder = follow(place[0], root)
    step = step_into(holder, place[1])
    assign(holder, step, step.get(holder, place[1], 0) + change)


def _is_pcg64(real: object) -> bool:
    return type(real) is np.random.Generator and type(real.bit_generator) is np.random.PCG64


class Streams:
    """The generators that a trace draws from. Each is a PCG64 stream in every row."""

    def __init__(self, flow: Flow) -> None:
        self._streams, self._seen = list(flow.streams), flow.heap.seen
        # A row can't go on from these as the real one would, and only draws from the same distributions.
        self.inexact = [
            index for index, each in enumerate(self._streams) if each.maker or not (each.real is None or _is_pcg64(each.real))
        ]
        are_gymnasiums = (each.real_path[-1].key == "_np_random" for each in self._streams)
        self.is_only_gymnasiums = len(self) < 2 and not self.inexact and all(are_gymnasiums)
        self.kept_at: list[Path] = []  # where the root keeps generators that its code makes
        self._uses = [self._uses_of(stream) for stream in self._streams]

    def __len__(self) -> int:
        return len(self._streams)

    def _uses_of(self, stream: Stream) -> dict[Path, Callable[[Any], Any]]:
        """Each path by which code gets at the generator, with what belongs there for a given stand-in."""
        uses: dict[Path, Callable[[Any], Any]] = {} if stream.maker else {stream.real_path: _itself}
        for path, real in self._seen.items():
            if stream.maker and real is stream.maker:
                uses[path] = lambda stand_in: lambda seed=None: stand_in
            elif real is gym.utils.seeding.np_random and stream.maker is np.random.default_rng:
                uses[path] = lambda stand_in: lambda seed=None: (stand_in, 0)
            elif real is np.random.seed:
                uses[path] = lambda stand_in: lambda seed=None: None
            elif stream.real is not None and real is stream.real:
                uses[path] = _itself
            elif stream.real is not None and getattr(real, "__self__", None) is stream.real:
                uses[path] = operator.attrgetter(real.__name__)
        return {path: use for path, use in uses.items() if len(path) > 1 and path[-1].key != "__self__"}

    def generators(self, root: object) -> list[Any]:
        return [follow(each.real_path, root) for each in self._streams]

    def read(self, root: object, streams: np.ndarray) -> None:
        """Into a row's `streams`. One that can't go on from the real generator is seeded by it."""
        for stream, source, generator in zip(streams, self._streams, self.generators(root), strict=True):
            if source.maker:
                made = (follow(path, root) for path in self.kept_at)
                generator = next((each for each in made if isinstance(each, source.cls)), source.maker())
            if _is_pcg64(generator):
                stream[:] = stream_of(generator)
            elif generator is not None:
                stream[:] = fresh_streams(np.random.default_rng(int(generator.random() * 2**53)), ())

    def write(self, root: object, streams: np.ndarray) -> None:
        """Let the root's own generators go on from a row's."""
        for stream, source, generator in zip(streams, self._streams, self.generators(root), strict=True):
            path = source.real_path
            if generator is None:
                generator = np.random.Generator(np.random.PCG64())
                assign(follow(path[:-1], root), path[-1], generator)
            if _is_pcg64(generator) and path[0] is None:
                set_stream(generator, stream)

    @contextlib.contextmanager
    def replaying(self, root: object, streams: np.ndarray) -> Iterator[None]:
        """Meanwhile the root's code draws what a row with these `streams` would, even from global generators."""
        with contextlib.ExitStack() as stack:
            for stream, source, uses in zip(streams, self._streams, self._uses, strict=True):
                generator = np.random.Generator(np.random.PCG64(0))
                set_stream(generator, stream)
                stand_in = next((cls(generator) for kind, cls in STAND_INS.items() if issubclass(source.cls, kind)), generator)
                stack.callback(setattr, source, "path", source.path)
                if source.maker:
                    source.path = (Shared(stand_in),)
                for path, use in uses.items():
                    holder, step = follow(path[:-1], root), path[-1]
                    stack.callback(assign, holder, step, step.get(holder, step.key, MISSING))
                    assign(holder, step, use(stand_in))
            yield


def _itself[T](value: T) -> T:
    return value


def state_of(generator: Any) -> bytes:
    return pickle.dumps(generator.bit_generator.state if isinstance(generator, np.random.Generator) else generator)


@contextlib.contextmanager
def global_generators_kept() -> Iterator[None]:
    states = np.random.get_state(), random.getstate()
    try:
        yield
    finally:
        np.random.set_state(states[0])
        random.setstate(states[1])
