"""Which cells of the state a trace's results depend on, and the refusals that follow from that."""

from collections.abc import Collection

from sb3_pes.jit.graph import Node, Scalar, needed_for, walk
from sb3_pes.jit.routine import EFFECTS
from sb3_pes.trace.passes import Pass, Passes, Refused, describe_place
from sb3_pes.trace.paths import MISSING
from sb3_pes.trace.values import Buffer, Items, Obstacle

CARRIES_OVER = "its results depend on {}, which carries over from one episode to the next"
KEEPS_HISTORY = "it keeps a history in {}, which training would not fill"


def roots_of(trace: Pass | None) -> list[Scalar]:
    """What a pass must reproduce: its results and its effects."""
    if trace is None:
        return []
    results = [cell for cells in trace.results.values() for cell in cells.flat]
    return results + [node for node in walk(trace.graph.nodes) if node.op in EFFECTS]


def is_unchanged(trace: Pass | None, index: int) -> bool:
    return trace is None or trace.after[index] is trace.before[index]


def _cells_read(trace: Pass, needed: set[Node]) -> set[int]:
    """The cells of the state that are among the `needed` nodes."""

    def is_read(cell: Node) -> bool:
        # A truth value is a conversion of its load, and a simplification may use the load alone.
        return cell in needed or (cell.type is bool and not needed.isdisjoint(needed_for([cell])))

    return {index for index, cell in enumerate(trace.before) if is_read(cell)}


def _only_adds(cell: Scalar, load: Node) -> bool:
    """Whether `cell` is `load` plus something that doesn't depend on it."""
    if cell is load:
        return True
    if type(cell) is not Node or cell.op not in ("add", "subtract", "select"):
        return False
    if cell.op == "select":
        sums, others = cell.operands[1:], cell.operands[:1]
    else:
        sums, others = cell.operands[:1], cell.operands[1:]
    return all(_only_adds(each, load) for each in sums) and load not in needed_for(others)


class Dependencies:
    """Raises `Refused` for what would make the results wrong or lose a side effect. A cell is known by its index."""

    def __init__(self, passes: Passes, reset: Pass | None, step: Pass) -> None:
        if step.obstacles:
            raise Refused(step.obstacles)
        self._flow, self._engine, self._layout = passes.flow, passes.engine, passes.layout
        self._reset, self._step = reset, step
        self.owners = [slot for slot, span in self._layout.spans() for _ in span]
        self.fixed = {index for index in range(len(self.owners)) if is_unchanged(step, index) and is_unchanged(reset, index)}
        self.essential, in_step, in_reset = self._trace_back(roots_of(step), roots_of(reset))
        self._refuse_unknowns(in_step, in_reset)
        if reset is not None:
            self._refuse_carried_state(reset, in_reset)
            self._refuse_carried_data(reset)
            self._refuse_histories(reset)

    def _trace_back(
        self, in_step: list[Scalar], in_reset: list[Scalar], wanted: Collection[int] = ()
    ) -> tuple[set[int], set[Node], set[Node]]:
        """The state that some values depend on, through any number of steps, and the nodes of `step` and `reset` that do."""
        step, live, needed = self._step, set[int](), needed_for(in_step)
        while new := (_cells_read(step, needed) | set(wanted)) - live:
            live |= new
            needed_for([step.after[index] for index in new], needed)
        first_values = [self._reset.after[index] for index in live] if self._reset else []
        return live, needed, needed_for([*in_reset, *first_values])

    def live(self, extras: list[Scalar], wanted: Collection[int]) -> set[int]:
        """The cells to compute for the results, for the `extras` of a step and for the `wanted` cells."""
        return self._trace_back([*roots_of(self._step), *extras], roots_of(self._reset), wanted)[0]

    def is_known(self, values: list[Scalar]) -> bool:
        """Whether these values of a step depend on nothing unknown."""
        _, in_step, in_reset = self._trace_back(values, [])
        return not any(node.op == "unknown" for node in in_step | in_reset)

    def is_history(self, index: int) -> bool:
        """Whether the cell is in a list, or in an array other than the MuJoCo model's."""
        store, model = self.owners[index][0], self._engine.model
        if type(store) is not Buffer:
            return type(store) is Items
        model_path = model.real_path if model else (MISSING,)
        return store.real_path[: len(model_path)] != model_path

    def counters(self) -> list[int]:
        """The lone cells that outlive episodes, and only ever have something added to them."""
        if self._reset is None:
            return []
        lone = [span.start for _, span in self._layout.spans() if len(span) == 1]
        excluded, traces = self.fixed | self.essential, (self._step, self._reset)
        candidates = [index for index in lone if index not in excluded and not self.is_history(index)]
        return [index for index in candidates if all(_only_adds(each.after[index], each.before[index]) for each in traces)]

    def name_of(self, index: int) -> str:
        store, key = self.owners[index]
        return describe_place((store.real_path, key), store)

    def obstacle(self, index: int, what: str, way_out: str) -> Obstacle:
        """At the line that wrote the cell. Its name fills the braces in `what`."""
        file, line = self._flow.written_at.get(self.owners[index], ("", 0))
        return Obstacle(what.format(self.name_of(index)), way_out, file, line)

    def _refuse_unknowns(self, in_step: set[Node], in_reset: set[Node]) -> None:
        for needed in (in_step, in_reset):
            causes = sorted({node.detail.cause for node in needed if node.op == "unknown"})
            if not causes:
                continue
            if self._reset is None:
                raise Refused(causes)
            raise Refused(causes, in_reset=needed is in_reset or bool(self._reset.obstacles) or not causes[0].file)

    def _refuse_carried_state(self, reset: Pass, needed: set[Node]) -> None:
        if outliving := sorted(_cells_read(reset, needed) - self.fixed):
            by_step = [index for index in outliving if not is_unchanged(self._step, index)]
            obstacles = [self.obstacle(index, CARRIES_OVER, "Set it in `reset`.") for index in by_step or outliving]
            raise Refused(list(dict.fromkeys(obstacles)), in_reset=not by_step)

    def _refuse_carried_data(self, reset: Pass) -> None:
        first_call = next((node for node in reset.graph.nodes if node.op == "call"), None)
        if self._engine.data and (first_call is None or first_call.detail.kind != "reset"):
            raise Refused([Obstacle("its reset doesn't start with mj_resetData", "Call that first.")], in_reset=True)

    def _refuse_histories(self, reset: Pass) -> None:
        for index, cell in enumerate(reset.after):
            remembers = type(cell) is Node and index in _cells_read(reset, needed_for([cell]))
            if remembers and index not in self.fixed and self.is_history(index):
                raise Refused([self.obstacle(index, KEEPS_HISTORY, "Empty it in `reset`.")])
