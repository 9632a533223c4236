"""MuJoCo in a trace. An `MjData`'s fields are arrays with a row per simulation, and a call into MuJoCo ends a stage."""

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import mujoco
import numpy as np
from mujoco.batch import DATA_FIELDS

from sb3_pes.jit.graph import Node, Scalar, Untraceable, cast, identity
from sb3_pes.jit.scalars import both, negate
from sb3_pes.trace.attributes import Foreign, get_attribute
from sb3_pes.trace.flow import Flow, NeedsAliases
from sb3_pes.trace.heap import address, positions
from sb3_pes.trace.library.arrays import constant
from sb3_pes.trace.library.protocols import as_array
from sb3_pes.trace.library.table import follows, primitive
from sb3_pes.trace.loops import CannotRoll
from sb3_pes.trace.paths import MISSING, ROOT, Path, Step, own
from sb3_pes.trace.values import CONTENT, Array, Bound, Buffer, Value, convert, number

_STRUCTS = (mujoco.MjModel, mujoco.MjOption, mujoco.MjStatistic)


class Call(NamedTuple):
    """`argument` is the number of steps, or a reset's keyframe. `post` adds `mj_rnePostConstraint`."""

    kind: str  # "reset", "forward", "step", "set_const" or "post"
    argument: int = -1
    post: bool = False


def is_named_view(real: object) -> bool:
    return type(real).__module__.startswith("mujoco") and type(real).__name__.endswith("Views")


def accessor_of(view: Any, data: mujoco.MjData) -> tuple[Any, str, int]:
    """How to get a view like this one of `data` or its model: `getattr(struct, accessor)(index)`."""
    name = type(view).__name__.removesuffix("Views")
    return data if "MjData" in name else data.model, name.removeprefix("_MjData").removeprefix("_MjModel").lower(), view.id


def array_fields(struct: object) -> Iterator[tuple[str, np.ndarray]]:
    for name in DATA_FIELDS if isinstance(struct, mujoco.MjData) else dir(struct):
        if name[0] != "_" and isinstance(array := getattr(struct, name, None), np.ndarray) and array.size:
            yield name, array


class Fields:
    """Which field of some structs an array is a view of."""

    def __init__(self, *structs: object) -> None:
        self._fields = [(address(array), array, struct, name) for struct in structs for name, array in array_fields(struct)]

    def find(self, view: np.ndarray) -> tuple[object, str, np.ndarray] | None:
        start = address(view)
        fields = (field for field in self._fields if field[0] <= start < field[0] + field[1].nbytes)
        return next(((struct, name, array) for _, array, struct, name in fields), None)


def named(struct: Any, accessor: str, key: Any) -> Any:
    """Only traced code calls this: `struct.body(key)` and its like."""
    raise NotImplementedError


@primitive(named)
def _named(flow: Flow, struct: Value, accessor: str, key: Value) -> Value:
    return flow.heap.foreign(flow.native(getattr(struct.real, accessor), constant(flow, key)), None)


class Struct(Foreign):
    """An `MjModel` or a part of one. Its numbers are constants or state, as on any object."""

    def attribute(self, flow: Flow, name: str) -> Value:
        if callable(getattr(self.real, name, None)):
            return Bound(Bound(named, self), name)
        return flow.read(self, name)

    def assign(self, flow: Flow, name: str, value: Value) -> None:
        if type(old := self.attribute(flow, name)) is Array:
            flow.call(operator.setitem, old, ..., value)
        else:
            flow.write(self, name, flow.call(type(getattr(self.real, name)), value))


class NamedView(Struct):
    """What `model.body("pole")` gives."""

    def attribute(self, flow: Flow, name: str) -> Value:
        value = getattr(self.real, name, MISSING)
        if isinstance(value, np.ndarray) and value.size and flow.heap.foreign(value, None) is None:
            raise Untraceable(f"it reads MuJoCo's {name}, which a batch doesn't have", "Read it through a sensor.")
        return flow.heap.wrap(value, None)


class Data(Struct):
    engine: Engine

    def attribute(self, flow: Flow, name: str) -> Value:
        if name == "model":
            return self.engine.model
        if (real := getattr(self.real, name, MISSING)) is MISSING:
            return MISSING
        if callable(real):
            return super().attribute(flow, name)
        if name not in DATA_FIELDS:
            raise Untraceable(f"it reads data.{name}, which a batch doesn't have", "Read it through a sensor.")
        buffer = self.engine.field(name)
        if np.ndim(real):
            return Array(buffer, np.arange(np.size(real)).reshape(np.shape(real)))
        return number(buffer.get(CONTENT)[0], type(real))

    def assign(self, flow: Flow, name: str, value: Value) -> None:
        self.attribute(flow, name)
        shape = np.shape(getattr(self.real, name))
        whole = Array(self.engine.field(name), np.arange(np.prod(shape, dtype=int)).reshape(shape))
        flow.call(operator.setitem, whole, ..., value)


class Engine:
    """The one model and the one `MjData` that a traced env may have."""

    def __init__(self, flow: Flow) -> None:
        self._flow, self.buffers = flow, dict[str, Buffer]()
        self.data: Data | None = None
        self.model: Struct | None = None
        self._fields: Fields | None = None
        self._stored: dict[str, list[Scalar]] = {}
        self._last_call: tuple[Node, int] | None = None
        flow.heap.foreign = self._wrap
        # Views into the model or the data can only be recognised once those have been seen.
        holder, path = flow.heap.root, ROOT
        while hasattr(own(holder, "env", None), "__dict__"):
            holder, path = own(holder, "env", None), (*path, Step(own, "env"))
        for name, value in vars(holder).items():
            if isinstance(value, mujoco.MjData):
                flow.heap.at((*path, Step(own, name)))

    def _wrap(self, real: Any, path: Path | None) -> Value | None:
        heap = self._flow.heap
        if type(real) is np.ndarray:
            return self._locate(real, path)
        if is_named_view(real):
            view = NamedView(type(real))
            view.real, view.path = real, path
            return view
        if id(real) in heap.known or path is None or not isinstance(real, (mujoco.MjData, *_STRUCTS)):
            return None
        if isinstance(real, _STRUCTS):
            heap.known[id(real)] = heap.instance(Struct(type(real)), real, path)
        elif self.data is None:
            self.data = heap.known[id(real)] = Data(type(real))
            self.data.real, self.data.path, self.data.engine = real, path, self
            self.model = heap.at((*path, Step(getattr, "model")))
            self._fields = Fields(real, real.model, real.model.opt)
        else:
            raise Untraceable("it has a second MjData", "Use one simulation.")
        return heap.known[id(real)]

    def _locate(self, view: np.ndarray, path: Path | None) -> Array | None:
        if self._fields is None or view.base is None or not view.size or (found := self._fields.find(view)) is None:
            return None
        struct, name, array = found
        holder = self._flow.heap.known.get(id(struct)) or get_attribute(self._flow, self.model, "opt")
        if path == (*holder.path, Step(getattr, name)):
            return None
        return Array(holder.attribute(self._flow, name).buffer, positions(view, array.ravel()))

    def field(self, name: str) -> Buffer:
        if name not in self.buffers:
            assert self.data is not None
            real = np.asarray(getattr(self.data.real, name))
            buffer = self.buffers[name] = Buffer(real.dtype)
            buffer.real, buffer.path = real, (*self.data.real_path, Step(getattr, name))
            self._load(name)
        return self.buffers[name]

    def _load(self, name: str) -> None:
        buffer, graph = self.buffers[name], self._flow.graph
        if buffer.is_copy:
            raise NeedsAliases
        cells = (
            convert(graph.source("load", float, (f"data.{name}", column)), buffer.cls) for column in range(buffer.real.size)
        )
        buffer.slots[CONTENT] = np.fromiter(cells, object)
        self._stored[f"data.{name}"] = buffer.get(CONTENT).tolist()

    def load(self) -> None:
        """Read the fields afresh, at the start of a stage."""
        for name in self.buffers:
            self._load(name)

    def _contents(self) -> dict[str, list[Scalar]]:
        """The cells of the data's fields, and of the model's that are state or have been written, by their array's name."""
        contents = {f"data.{name}": buffer.get(CONTENT).tolist() for name, buffer in self.buffers.items()}
        written = {(store, key) for store, key, _ in self._flow.journal}
        for prefix, struct in (("model.", self.model), ("model.opt.", self.model and self.model.slots.get("opt"))):
            for name, value in struct.slots.items() if struct else ():
                if (struct, name) in written or (type(value) is Array and (value.buffer, CONTENT) in written):
                    contents[prefix + name] = as_array(self._flow, value).cells().ravel().tolist()
        return contents

    def note_state(self) -> None:
        """The rows' models have what the state now holds."""
        self._stored = self._contents()

    def store(self) -> None:
        """Write out what has changed, at the end of a stage."""
        for array, cells in self._contents().items():
            for column, (new, old) in enumerate(zip(cells, self._stored.get(array) or [None] * len(cells), strict=True)):
                if identity(new) != identity(old):
                    self._flow.graph.effect("store", None, (cast(new, float),), (array, column))
            self._stored[array] = cells

    def call(self, call: Call) -> None:
        flow = self._flow
        if flow.graph.regions:
            raise CannotRoll
        self.store()
        mask = both(flow.mask, negate(flow.fault))
        if call.post and self._last_call is not None:
            last, size_after = self._last_call
            # Straight after a step, it becomes part of that step's stage.
            if last.graph is flow.graph and size_after == flow.graph.size and last.detail.kind == "step":
                last.detail = last.detail._replace(post=True)
                return
        node = flow.graph.effect("call", None, (mask,), call)
        self.load()
        self._last_call = node, flow.graph.size


def _call(make: Callable[..., Call], flow: Flow, m: Value, d: Value, *args: Value, **options: Value) -> None:
    data = flow.resolve(d)
    if type(data) is not Data or flow.resolve(m) is not data.engine.model:
        raise Untraceable("it steps a model other than its own", "Use one simulation.")
    data.engine.call(make(*(int(constant(flow, each)) for each in (*args, *options.values()))))


_CALLS: dict[Any, Callable[..., Call]] = {
    mujoco.mj_step: lambda nstep=1: Call("step", nstep),
    mujoco.mj_forward: lambda: Call("forward"),
    mujoco.mj_resetData: lambda: Call("reset"),
    mujoco.mj_resetDataKeyframe: lambda key: Call("reset", key),
    mujoco.mj_setConst: lambda: Call("set_const"),
    mujoco.mj_rnePostConstraint: lambda: Call("post", post=True),
}
for _function, _make in _CALLS.items():
    primitive(_function)(functools.partial(_call, _make))


def _look_up(real: Callable[..., Any], flow: Flow, m: Value, *args: Value) -> Value:
    return flow.native(real, flow.resolve(m).real, *(constant(flow, each) for each in args))


for _function in (mujoco.mj_name2id, mujoco.mj_id2name):
    primitive(_function)(functools.partial(_look_up, _function))


@follows(mujoco.mju_mulQuat)
def _mul_quat(res: np.ndarray, a: np.ndarray, b: np.ndarray) -> None:
    res[:] = np.hstack([a[0] * b[0] - a[1:] @ b[1:], a[0] * b[1:] + b[0] * a[1:] + np.cross(a[1:], b[1:])])


@follows(mujoco.mju_negQuat)
def _neg_quat(res: np.ndarray, quat: np.ndarray) -> None:
    res[:] = quat * [1, -1, -1, -1]


@follows(mujoco.mju_rotVecQuat)
def _rot_vec_quat(res: np.ndarray, vec: np.ndarray, quat: np.ndarray) -> None:
    res[:] = vec + 2 * np.cross(quat[1:], quat[0] * vec + np.cross(quat[1:], vec))


@follows(mujoco.mju_quat2Mat)
def _quat_to_mat(res: np.ndarray, quat: np.ndarray) -> None:
    w, v = quat[0], quat[1:]
    res[:] = np.ravel((w * w - v @ v) * np.eye(3) + 2 * np.outer(v, v) + 2 * w * np.cross(np.eye(3), v))


@follows(mujoco.mju_axisAngle2Quat)
def _axis_angle_to_quat(res: np.ndarray, axis: np.ndarray, angle: float) -> None:
    res[:] = np.hstack([np.cos(angle / 2), np.sin(angle / 2) * np.asarray(axis)])
