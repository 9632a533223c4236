"""Which conditions can hold together, by binary decision diagrams. Comparisons are taken to be independent."""

from sb3_pes.jit.graph import Node, Scalar, type_of

FALSE, TRUE = 0, 1
_MAX_WORK = 300_000


class TooLarge(BaseException):
    """The trace has outgrown what would compile in reasonable time."""


class Logic:
    """A formula is a whole number, and equivalent formulas are the same one."""

    def __init__(self) -> None:
        # Each formula's newest variable, and what is left when that is true and when it is false.
        self._formulas: list[tuple[int, int, int]] = [(0, FALSE, FALSE), (0, TRUE, TRUE)]
        self._numbers: dict[tuple[int, int, int], int] = {}
        self._results: dict[tuple[int, int, int], int] = {}
        self._of_node: dict[Node, int] = {}

    def _formula(self, variable: int, if_true: int, if_false: int) -> int:
        if if_true == if_false:
            return if_true
        if (key := (variable, if_true, if_false)) not in self._numbers:
            self._numbers[key] = len(self._formulas)
            self._formulas.append(key)
        return self._numbers[key]

    def select(self, condition: int, a: int, b: int) -> int:
        if condition <= TRUE or a == b:
            return a if condition else b
        if (a, b) == (TRUE, FALSE):
            return condition
        if (key := (condition, a, b)) not in self._results:
            if len(self._results) > _MAX_WORK:
                raise TooLarge
            parts = [self._formulas[each] for each in key]
            top = max(part[0] for part in parts)
            sides = (
                [part[side] if part[0] == top else each for part, each in zip(parts, key, strict=True)] for side in (1, 2)
            )
            self._results[key] = self._formula(top, self.select(*next(sides)), self.select(*next(sides)))
        return self._results[key]

    def both(self, a: int, b: int) -> int:
        return self.select(a, b, FALSE)

    def without(self, a: int, b: int) -> int:
        return self.select(b, FALSE, a)

    def of(self, condition: Scalar) -> int:
        if type(condition) is not Node:
            return TRUE if condition else FALSE
        if condition not in self._of_node:
            self._of_node[condition] = self._expand(condition)
        return self._of_node[condition]

    def _expand(self, node: Node) -> int:
        if node.op not in ("and", "or", "not", "select") or type_of(node.operands[-1]) is not bool:
            return self._formula(len(self._of_node) + 1, TRUE, FALSE)
        first, *rest = map(self.of, node.operands)
        arms = {"and": (*rest, FALSE), "or": (TRUE, *rest), "not": (FALSE, TRUE), "select": rest}[node.op]
        return self.select(first, *arms)
