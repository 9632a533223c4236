"""The state of a trace: which rows are running, how they part and meet again, and what they have written."""

import contextlib
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from sb3_pes.jit.graph import Graph, Node, Scalar, Untraceable, cast, identity
from sb3_pes.jit.rules import options
from sb3_pes.jit.scalars import both, either, equal, negate, where
from sb3_pes.trace.heap import Heap
from sb3_pes.trace.logic import FALSE, TRUE, Logic, TooLarge
from sb3_pes.trace.paths import MISSING
from sb3_pes.trace.values import (
    CONTENT,
    Array,
    Buffer,
    Choice,
    Items,
    Number,
    Obstacle,
    Run,
    Slot,
    Store,
    Stream,
    Unknown,
    Value,
    cell_of,
    classes_of,
    is_number,
    is_tuple,
    new_array,
    number,
    scalar_type,
    tuple_like,
)

type Arm = tuple[Scalar, Callable[[], Value]]

# Nodes made, cells read and operations attempted, over all passes. It is a few seconds' worth.
_MAX_WORK = 600_000
_MAX_ALTERNATIVES = 300
REWRITE = "Write it with arithmetic, NumPy or `math`, or move it to `__init__`."


class Dead(BaseException):
    """No row goes on from here: all have returned, left the loop or raised."""


class Undecided(BaseException):
    """An operation must be done apart for the rows of each condition."""

    def __init__(self, conditions: Iterable[Scalar]) -> None:
        self.conditions = list(conditions)


class NotKnown(BaseException):
    """An operation met an `Unknown`."""

    def __init__(self, value: Unknown) -> None:
        self.value = value


class NeedsAliases(BaseException):
    """Code writes to an array that was copied where it might have been shared."""


class Escape(NamedTuple):
    """Rows on their way to the end of a function, a loop or a `try`."""

    kind: str  # "return", "break", "continue" or "raise"
    mask: Scalar
    payload: Value


def _family(value: Value) -> object:
    """Values of one family can be merged."""
    if is_number(value):
        return Number
    if type(value) is Run:
        return Run, len(value.items), value.forgotten is None
    if is_tuple(value):
        return type(value), len(value)
    return value if type(value) is str else id(value)


class Flow:
    """`mask` holds in the rows that run the present line. `status["fault"]` holds where an exception goes uncaught."""

    def __init__(self, heap: Heap) -> None:
        self.heap = heap
        self.streams: list[Stream] = []
        self.written_at: dict[Slot, tuple[str, int]] = {}
        self.guards: dict[Obstacle, None] = {}
        self.where = self.busy_at = ("", 0)
        self.exact_aliases = False  # whether arrays that are sometimes shared are followed as such, or copied
        self.keep, self.has_forgotten = 0, False  # how far a list may grow before its start is forgotten
        self.journal: list[tuple[Store, Hashable, Value]] = []
        self.graph, self.work, self.is_tracing = Graph(), 0.0, True
        self.begin()

    def begin(self) -> None:
        """Undo every write, and start a new graph."""
        self.undo(0)
        self.work += self.graph.size
        self.graph, self.logic, self.mask = Graph(), Logic(), True
        self.status = Store(None, {"fault": False})
        self.escapes: list[Escape] = []
        self.obstacles: dict[Obstacle, None] = {}
        self.handlers: list[Any] = []  # what the enclosing `try`s catch
        self.sound = TRUE  # leaves out rows that have certainly raised
        self.last_error: tuple[BaseException, tuple[str, int]] | None = None
        self.consulted: set[Slot] = set()
        self.overwritten: set[Slot] = set()

    def call(self, function: Value, /, *args: Value, **kwargs: Value) -> Value:
        raise NotImplementedError

    # Conditions

    def _running(self) -> int:
        return self.logic.both(self.logic.of(self.mask), self.sound)

    def may_hold(self, condition: Scalar) -> bool:
        return self.logic.both(self._running(), self.logic.of(condition)) != FALSE

    def must_hold(self, condition: Scalar) -> bool:
        return self.logic.without(self._running(), self.logic.of(condition)) == FALSE

    def resume(self, mask: Scalar, first_escape: int) -> None:
        """Go on with the rows of `mask`, less those that have left since `first_escape`."""
        for escape in self.escapes[first_escape:]:
            mask = both(mask, negate(escape.mask))
        self.mask = mask
        if self._running() == FALSE:
            raise Dead

    def branch(self, arms: Sequence[Arm]) -> Value:
        """Run each arm on the rows for which its condition is the first to hold, and merge their results."""
        entry, first_escape, results = self.mask, len(self.escapes), []
        rest = entry
        for condition, run in arms:
            self.mask = rest
            if not self.may_hold(condition):
                continue
            is_last = self.must_hold(condition)
            self.mask = rest if is_last else both(rest, condition)
            rest = both(rest, negate(condition))
            with contextlib.suppress(Dead):
                results.append((condition, run()))
            if is_last:
                break
        if not results:
            raise Dead
        self.resume(entry, first_escape)
        return self.choose(results)

    def choose(self, alternatives: Sequence[tuple[Scalar, Value]]) -> Value:
        return alternatives[0][1] if len(alternatives) == 1 else self.narrow(Choice(tuple(alternatives)))

    def escape(self, kind: str, payload: Value = None) -> Dead:
        self.escapes.append(Escape(kind, self.mask, payload))
        return Dead()

    def take_escapes(self, first: int, wanted: Callable[[Escape], bool]) -> list[Escape]:
        taken = [escape for escape in self.escapes[first:] if wanted(escape)]
        self.escapes[first:] = [escape for escape in self.escapes[first:] if not wanted(escape)]
        return taken

    # Exceptions

    @property
    def fault(self) -> Scalar:
        return cell_of(self.status.get("fault"))

    def fail(self, error: BaseException) -> Dead:
        """The running rows raise `error`."""
        if any(isinstance(error, caught) for caught in self.handlers):
            return self.escape("raise", error)
        self.last_error = error, self.where
        self.hand_back(True)
        self.sound = self.logic.without(self.sound, self.logic.of(self.mask))
        return Dead()

    def fail_if(self, condition: Scalar, error: BaseException) -> None:
        def fail() -> None:
            raise self.fail(error)

        if condition is True or any(isinstance(error, caught) for caught in self.handlers):
            self.branch([(condition, fail), (True, lambda: None)])
        else:
            self.hand_back(condition)

    def hand_back(self, condition: Scalar) -> None:
        """The running rows in which `condition` holds have left what the graph reproduces."""
        if condition is not False:
            self.put(self.status, "fault", number(either(self.fault, both(self.mask, condition)), bool))

    def native(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Really call a pure function. What it raises, the running rows raise."""
        try:
            with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                return function(*args, **kwargs)
        except Exception as error:
            raise self.fail(error) from None

    # What can't be traced

    def obstacle(self, what: str, way_out: str = REWRITE, may_act: bool = False) -> Obstacle:
        return Obstacle(what, way_out, *self.where, may_act)

    def refuse(self, what: str, way_out: str = REWRITE, may_act: bool = False) -> Unknown:
        """Note an obstacle. Tracing goes on, to find the others."""
        obstacle = self.obstacle(what, way_out, may_act)
        self.obstacles[obstacle] = None
        return Unknown(obstacle)

    def forgotten(self) -> Unknown:
        self.has_forgotten = True
        return Unknown(self.obstacle("it reads a list that grows without bound", "Keep what it needs in a short deque."))

    def poison(self, value: Unknown, kind: type) -> Node:
        return self.graph.effect("unknown", kind, (), value)

    def for_effect(self, value: Value) -> None:
        """Take the result of a call that is made for its effect. Where that is unknown, so is all that follows."""
        alternatives = value.alternatives if type(value := self.narrow(value)) is Choice else [(True, value)]
        for condition, each in alternatives:
            if type(each) is Unknown and not each.has_acted:
                self.hand_back(both(condition, self.poison(each, bool)))

    def spend(self, work: float) -> None:
        self.work, self.busy_at = self.work + work * self.is_tracing, self.where if self.where[0] else self.busy_at
        if self.is_tracing and self.work + self.graph.size > _MAX_WORK:
            raise TooLarge

    def attempt(self, operation: Callable[[], Value]) -> Value:
        """One operation, which must resolve its operands before it writes anything."""
        self.spend(1)
        try:
            return operation()
        except Undecided as undecided:
            conditions = [*undecided.conditions, True]
        except NotKnown as not_known:
            return not_known.value
        except Untraceable as error:
            return self.refuse(*error.args)
        return self.branch([(condition, lambda: self.attempt(operation)) for condition in conditions])

    # Choices

    def _possible(self, alternatives: Iterable[tuple[Scalar, Value]]) -> Iterator[tuple[Scalar, Value]]:
        logic, rest = self.logic, self._running()
        for condition, value in alternatives:
            self.spend(1)
            if logic.both(rest, logic.of(condition)) != FALSE:
                yield condition, value
                rest = logic.without(rest, logic.of(condition))

    def _spread(self, choice: Choice) -> Iterator[tuple[Scalar, Value]]:
        for index, (condition, value) in enumerate(choice.alternatives):
            condition = True if index == len(choice.alternatives) - 1 else condition
            if type(value) is Choice:
                yield from ((both(condition, inner), each) for inner, each in self._spread(value))
            else:
                yield condition, value

    def narrow(self, value: Value) -> Value:
        """A value as the running rows have it: impossible alternatives go, and like ones merge."""
        if type(value) is not Choice:
            return value
        alternatives = list(self._possible(self._spread(value))) or [value.alternatives[-1]]
        families: dict[object, list[tuple[Scalar, Value]]] = {}
        for alternative in alternatives:
            families.setdefault(_family(alternative[1]), []).append(alternative)
        if len(families) == 1:
            return self._merge(alternatives)
        if len(families) > _MAX_ALTERNATIVES:
            raise TooLarge
        rest, conditions = True, dict.fromkeys(families, False)
        for condition, each in alternatives:
            conditions[_family(each)] = either(conditions[_family(each)], both(rest, condition))
            rest = both(rest, negate(condition))
        merged = [(conditions[family], self._merge(members)) for family, members in families.items()]
        return Choice((*merged[:-1], (True, merged[-1][1])))

    def _merge(self, members: list[tuple[Scalar, Value]]) -> Value:
        conditions, values = zip(*members, strict=True)
        first = values[0]
        if all(value is first for value in values):
            return first
        if is_number(first):
            classes = frozenset().union(*map(classes_of, values))
            return number(select(conditions, [cell_of(value) for value in values]), *classes)
        if type(first) is Run:
            forgotten = None if first.forgotten is None else select(conditions, [run.forgotten for run in values])
            return Run(self._merge([(condition, run.items) for condition, run in members]), first.maxlen, forgotten)
        if is_tuple(first):
            parts = []
            for column in zip(*values, strict=True):
                is_shared = all(each is column[0] for each in column)
                parts.append(column[0] if is_shared else Choice(tuple(zip(conditions, column, strict=True))))
            return tuple_like(first, parts)
        return first

    def resolve(self, value: Value) -> Value:
        """The one value that all running rows have."""
        value = self.narrow(value)
        if type(value) is Choice:
            raise Undecided(condition for condition, _ in value.alternatives)
        if type(value) is Unknown:
            raise NotKnown(value)
        return value

    def read_only(self, value: Value) -> Value:
        """`resolve` for an operand that is only read, so that arrays and lists of one shape can merge too."""
        value = self.narrow(value)
        if type(value) is Choice:
            conditions, arrays = zip(*value.alternatives, strict=True)
            if all(type(each) is Array and each.shape == arrays[0].shape and each.dtype.kind in "biuf" for each in arrays):
                dtype = np.result_type(*(each.dtype for each in arrays))
                columns = zip(*(each.cells().ravel().tolist() for each in arrays), strict=True)
                cells = np.fromiter((cast(select(conditions, column), scalar_type(dtype)) for column in columns), object)
                return new_array(cells.reshape(arrays[0].shape), dtype, self.mask)
            if all(type(each) is Items and each.cls is arrays[0].cls for each in arrays):
                runs = [(condition, self.read(each, CONTENT)) for condition, each in value.alternatives]
                if all(type(run) is Run and len(run.items) == len(runs[0][1].items) for _, run in runs):
                    return Items(arrays[0].cls, {CONTENT: self.choose(runs)}, self.mask)
        return self.resolve(value)

    def decide(self, value: Value, candidates: Iterable[int] = ()) -> Value:
        """A constant for a value that is one of a few, such as a length."""
        if type(value := self.resolve(value)) is not Number:
            return value
        known = [False, True] if value.node.type is bool else options(value.node) or list(candidates)
        if not known:
            raise Untraceable("it needs a constant where it has a simulated number", "Keep shapes and lengths fixed.")
        conditions = {each: equal(value.node, each) for each in known}
        if value.node.type is bool:
            conditions = {False: negate(value.node), True: value.node}
        for constant, condition in conditions.items():
            if self.must_hold(condition):
                return number(constant, *value.classes)
        if not any(map(self.may_hold, conditions.values())):
            raise self.fail(LookupError("a number is outside the range that was compiled"))
        raise Undecided(conditions.values())

    # Memory

    def read(self, store: Store, key: Hashable) -> Value:
        if store.path is not None and (store, key) not in self.overwritten:
            self.consulted.add((store, key))
        return self.narrow(store.get(key))

    def put(self, store: Store, key: Hashable, value: Value) -> None:
        """Write in every row."""
        self.journal.append((store, key, store.slots.get(key, _ABSENT)))
        store.slots[key] = value

    @property
    def is_unconditional(self) -> bool:
        return self.logic.without(self.sound, self.logic.of(self.mask)) == FALSE

    def covers(self, store: Store) -> bool:
        """Whether every row that has the store is running."""
        if self.mask is store.born:
            return True
        return self.logic.without(self.logic.both(self.logic.of(store.born), self.sound), self.logic.of(self.mask)) == FALSE

    def write(self, store: Store, key: Hashable, value: Value) -> None:
        """Write in the running rows."""
        self.written_at[store, key] = self.where
        if self.covers(store):
            self.overwritten.add((store, key))
        else:
            mask, self.mask = self.mask, store.born
            old, self.mask = self.read(store, key), mask
            value = Choice(((mask, value), (True, old)))
        self.put(store, key, value)

    def write_cells(self, buffer: Buffer, positions: np.ndarray, cells: np.ndarray, conditions: Iterable[Scalar]) -> None:
        """Write flat `cells`, which the buffer's dtype can hold, in the running rows where each one's condition holds."""
        if buffer.is_copy:
            raise NeedsAliases
        self.spend(len(positions) / 4 + buffer.get(CONTENT).size / 200)
        mask, content = self.covers(buffer) or self.mask, self.read(buffer, CONTENT).astype(object)
        for position, cell, condition in zip(positions.tolist(), cells.tolist(), conditions, strict=True):
            holds = mask if condition is True else both(mask, condition)
            content[position] = cell if holds is True else where(holds, cell, content[position])
        self.written_at[buffer, CONTENT] = self.where
        self.put(buffer, CONTENT, content)

    def undo(self, length: int) -> None:
        while len(self.journal) > length:
            store, key, old = self.journal.pop()
            if old is _ABSENT:
                del store.slots[key]
            else:
                store.slots[key] = old

    def entries(self, mapping: Store) -> dict[Any, Value]:
        """A dict's entries, where all running rows have the same keys."""
        entries = {key: self.read(mapping, key) for key in mapping.slots}
        for value in entries.values():
            if type(value) is Choice and any(each is MISSING for _, each in value.alternatives):
                raise Undecided(condition for condition, _ in value.alternatives)
        return {key: value for key, value in entries.items() if value is not MISSING}


_ABSENT = object()


def select(conditions: Sequence[Scalar], cells: Sequence[Scalar | None]) -> Scalar | None:
    """The cell of the first condition that holds. None is a cell that doesn't matter."""
    result = None
    for condition, cell in zip(reversed(conditions), reversed(cells), strict=True):
        if cell is not None and (result is None or identity(cell) != identity(result)):
            result = cell if result is None else where(condition, cell, result)
    return result
