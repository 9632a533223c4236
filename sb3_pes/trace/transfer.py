"""Moves state between real objects and stand-ins."""

import contextlib
import pickle
import random
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import numpy as np

from sb3_pes.jit.draws import set_stream, stream_of
from sb3_pes.jit.graph import Untraceable
from sb3_pes.trace.flow import Flow
from sb3_pes.trace.forms import Mismatch
from sb3_pes.trace.heap import Heap, Place, Realizer, address, memory_of
from sb3_pes.trace.library.randomness import STAND_INS
from sb3_pes.trace.paths import MISSING, Path, assign, follow, step_into
from sb3_pes.trace.values import Buffer, Items, Run, Store, Unknown, Value

type Slot = tuple[Store, Hashable]


def read_places(flow: Flow, root: object, slots: Mapping[Place, Slot], kept: Any = None) -> dict[Slot, Value]:
    """Copies of what `root` holds in these places. The `kept` stores, by default all that the trace has met, stay themselves."""
    heap, values = Heap(None), {}
    for store in (each for each in flow.heap.known.values() if each.cls is not None) if kept is None else kept:
        if store.path is not None and (real := follow(store.path, root)) is not MISSING:
            memory = memory_of(real) if isinstance(real, np.ndarray) else None
            heap.known[id(real) if memory is None else (address(memory), memory.size, memory.dtype)] = store

    def copy(real: object) -> Value:
        try:
            return heap.wrap(real, None)
        except Untraceable as error:
            return Unknown(flow.obstacle(*error.args))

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


def _is_pcg64(real: object) -> bool:
    return type(real) is np.random.Generator and type(real.bit_generator) is np.random.PCG64


class Streams:
    """The generators that a trace draws from. Each is a PCG64 stream in every row."""

    def __init__(self, flow: Flow) -> None:
        self._streams = list(flow.streams)
        self.inexact = [index for index, each in enumerate(self._streams) if not (each.real is None or _is_pcg64(each.real))]
        self.is_only_gymnasiums = len(self._streams) < 2 and all(each.path[-1].key == "_np_random" for each in self._streams)
        # For each: the paths to it, and to its bound methods with their names.
        self._paths: list[dict[Path, str | None]] = [{each.path: None} if len(each.path) > 1 else {} for each in self._streams]
        for paths, stream in zip(self._paths, self._streams, strict=True):
            for path, real in flow.heap.seen.items():
                if stream.real is not None and (real is stream.real or getattr(real, "__self__", None) is stream.real):
                    paths[path] = None if real is stream.real else real.__name__
            for path in [path for path in paths if path[-1].key == "__self__"]:
                del paths[path]

    def __len__(self) -> int:
        return len(self._streams)

    def generators(self, root: object) -> list[Any]:
        return [follow(each.path, root) for each in self._streams]

    def read(self, root: object, streams: np.ndarray) -> None:
        """Into a row's `streams`. Those that a row can't continue are left as they are."""
        for stream, generator in zip(streams, self.generators(root), strict=True):
            if _is_pcg64(generator):
                stream[:] = stream_of(generator)

    def write(self, root: object, streams: np.ndarray) -> None:
        """Let the root's own generators go on from a row's."""
        for stream, source, generator in zip(streams, self._streams, self.generators(root), strict=True):
            if generator is None:
                assign(follow(source.path[:-1], root), source.path[-1], generator := np.random.default_rng())
            if _is_pcg64(generator) and source.path[0] is None:
                set_stream(generator, stream)

    @contextlib.contextmanager
    def replaying(self, root: object, streams: np.ndarray) -> Iterator[None]:
        """Meanwhile the root's code draws what a row with these `streams` would, even from global generators."""
        with contextlib.ExitStack() as stack:
            for stream, source, paths in zip(streams, self._streams, self._paths, strict=True):
                set_stream(generator := np.random.default_rng(0), stream)
                stand_in = next((cls(generator) for kind, cls in STAND_INS.items() if issubclass(source.cls, kind)), generator)
                for path, method in paths.items():
                    holder, step = follow(path[:-1], root), path[-1]
                    stack.callback(assign, holder, step, step.get(holder, step.key, MISSING))
                    assign(holder, step, stand_in if method is None else getattr(stand_in, method))
            yield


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
