"""One traced function, run over chosen rows of a set of arrays, on several threads."""

import ctypes
import math
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from sb3_pes.jit import native
from sb3_pes.jit.arrays import Traced, traced
from sb3_pes.jit.lanes import MASK, REAL, WIDTH, Code, Lane, mask, real

_INDEX = f"<{WIDTH} x i64>"
_POINTERS = f"<{WIDTH} x ptr>"
_SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)

# Waking a thread takes about a third of this, so shorter calls stay on the caller's.
_SECONDS_PER_THREAD = 1.5e-4
_helpers = ThreadPoolExecutor(thread_name_prefix="sb3_pes")

# Each thread claims WIDTH rows at a time. Rows stay in registers from step to step, and go back to
# memory whenever one of them finishes; from then on its lane is masked out.
_FRAME = """
define void @run(ptr %table, ptr %ids, i64 %count, i64 %steps, ptr %next) nounwind {{
entry:
{entry}
br label %claim
claim:
%first = atomicrmw add ptr %next, i64 {width} monotonic
%remaining = sub i64 %count, %first
%has_work = icmp sgt i64 %remaining, 0
br i1 %has_work, label %load, label %exit
load:
%remaining.0 = insertelement {index} poison, i64 %remaining, i32 0
%remaining.all = shufflevector {index} %remaining.0, {index} poison, <{width} x i32> zeroinitializer
%present = icmp slt {index} <{lane_numbers}>, %remaining.all
%ids.first = getelementptr i32, ptr %ids, i64 %first
%rows.narrow = call <{width} x i32> @llvm.masked.load.v{width}i32.p0(ptr %ids.first, i32 4, {mask} %present,
    <{width} x i32> zeroinitializer)
%rows = sext <{width} x i32> %rows.narrow to {index}
{load}
br label %step
step:
%live = phi {mask} [%present, %load], [%live, %check], [%still_live, %store]
%step.count = phi i64 [0, %load], [%step.next, %check], [%step.next, %store]
{restore}
{body}
br label %check
check:
%still_live = and {mask} %live, {going}
%finished = xor {mask} %live, %still_live
%any_finished = call i1 @llvm.vector.reduce.or.v{width}i1({mask} %finished)
%step.next = add i64 %step.count, 1
%last_step = icmp sge i64 %step.next, %steps
%leave = or i1 %any_finished, %last_step
br i1 %leave, label %store, label %step
store:
{store}
%any_live = call i1 @llvm.vector.reduce.or.v{width}i1({mask} %still_live)
%go_on = select i1 %last_step, i1 false, i1 %any_live
br i1 %go_on, label %step, label %claim
exit:
ret void
}}
declare <{width} x i32> @llvm.masked.load.v{width}i32.p0(ptr, i32, {mask}, <{width} x i32>)
{declarations}
"""


class TracedRows:
    """`Rows` that writes IR instead of computing."""

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.code = Code()
        self.code.block = "%step"
        self.code.declarations[f"declare i1 @llvm.vector.reduce.or.v{WIDTH}i1({MASK})"] = None
        self.names: list[str] = []
        self._arrays = arrays
        self._sections: dict[str, list[str]] = {name: [] for name in ("entry", "load", "restore", "store")}
        self._body = self.code.lines
        self._values: dict[str, Traced] = {}
        self._slots: dict[str, list[str]] = {}
        self._written: dict[str, None] = {}

    def _write_to(self, section: str | None) -> None:
        self.code.lines = self._sections[section] if section else self._body

    def _table(self, name: str, column: int, kind: str) -> str:
        if name not in self.names:
            self.names.append(name)
        entry = self.code.emit(f"getelementptr i64, ptr %table, i64 {3 * self.names.index(name) + column}")
        return self.code.emit(f"load {kind}, ptr {entry}, !invariant.load !{{}}")

    def _offsets(self, name: str, axis: int, index: str) -> str:
        stride = self.code.emit(f"insertelement {_INDEX} poison, i64 {self._table(name, 1 + axis, 'i64')}, i32 0")
        strides = self.code.emit(f"shufflevector {_INDEX} {stride}, {_INDEX} poison, <{WIDTH} x i32> zeroinitializer")
        return self.code.emit(f"mul {_INDEX} {index}, {strides}")

    def _pointers(self, name: str, size: int, step: Any = None) -> list[str]:
        emit = self.code.emit
        offsets = self._offsets(name, 0, "%rows")
        if step is not None:
            steps = emit(f"fptosi {REAL} {real(step.item())} to <{WIDTH} x i32>")
            steps = emit(f"sext <{WIDTH} x i32> {steps} to {_INDEX}")
            offsets = emit(f"add {_INDEX} {self._offsets(name, 0, steps)}, {self._offsets(name, 1, '%rows')}")
        base = self._table(name, 0, "ptr")
        columns = [emit(f"getelementptr double, ptr {base}, i64 {column}") for column in range(size)]
        return [emit(f"getelementptr i8, ptr {column}, {_INDEX} {offsets}") for column in columns]

    def _gather(self, pointers: str, lanes: str) -> str:
        arguments = (_POINTERS, pointers), ("i32", "8"), (MASK, lanes), (REAL, "zeroinitializer")
        return self.code.call(REAL, f"masked.gather.v{WIDTH}f64.v{WIDTH}p0", *arguments)

    def _scatter(self, values: np.ndarray, pointers: list[str]) -> None:
        for value, pointer in zip(values.flat, pointers, strict=True):
            arguments = (REAL, real(value)), (_POINTERS, pointer), ("i32", "8"), (MASK, "%live")
            self.code.call("void", f"masked.scatter.v{WIDTH}f64.v{WIDTH}p0", *arguments)

    def _array(self, names: list[str], shape: tuple[int, ...]) -> Traced:
        return traced(np.array([Lane(self.code, name) for name in names], dtype=object).reshape(1, *shape))

    def __getitem__(self, name: str) -> Any:
        if name not in self._values:
            shape = self._arrays[name].shape[1:]
            self._write_to("entry")
            slots = self._slots[name] = [self.code.emit(f"alloca {REAL}") for _ in range(math.prod(shape))]
            self._write_to("load")
            for slot, pointers in zip(slots, self._pointers(name, len(slots)), strict=True):
                self.code.lines.append(f"store {REAL} {self._gather(pointers, '%present')}, ptr {slot}")
            self._write_to("restore")
            self._values[name] = self._array([self.code.emit(f"load {REAL}, ptr {slot}") for slot in slots], shape)
            self._write_to(None)
        return self._values[name].copy()

    def __setitem__(self, name: str, value: Any) -> None:
        self._values[name] = traced(np.empty((1, *self._arrays[name].shape[1:]), dtype=object))
        self._values[name][...] = value
        self._written[name] = None

    def at(self, name: str, step: Any) -> Any:
        shape = self._arrays[name].shape[2:]
        return self._array([self._gather(each, "%live") for each in self._pointers(name, math.prod(shape), step)], shape)

    def record(self, name: str, step: Any, value: Any) -> None:
        self._scatter(value, self._pointers(name, value.size, step))

    def source(self, going: str | None) -> str:
        going_mask = mask(self[going].item() if going else True)
        for name in self._written:
            for slot, value in zip(self._slots.get(name, ()), self._values[name].flat, strict=False):
                self.code.lines.append(f"store {REAL} {real(value)}, ptr {slot}")
        self._write_to("store")
        for name in self._written:
            self._scatter(self._values[name], self._pointers(name, self._values[name].size))
        return _FRAME.format(
            **{name: "\n".join(lines) for name, lines in self._sections.items()},
            body="\n".join(self._body),
            declarations="\n".join(self.code.declarations),
            going=going_mask,
            width=WIDTH,
            index=_INDEX,
            mask=MASK,
            lane_numbers=", ".join(f"i64 {lane}" for lane in range(WIDTH)),
        )


class Kernel:
    """`function` compiled for float64 `arrays`, whose rows must each be contiguous.

    :param going: the array that turns zero when a row has finished, if any
    """

    def __init__(self, function: Callable[[Any], None], arrays: Mapping[str, np.ndarray], going: str | None) -> None:
        rows = TracedRows(arrays)
        function(rows)
        self._engine = native.load(rows.source(going))
        self._run = _SIGNATURE(self._engine.get_function_address("run"))
        self._arrays = [arrays[name] for name in rows.names]  # the table points into these
        self._table = np.array([(array.ctypes.data, *(*array.strides, 0)[:2]) for array in self._arrays], dtype=np.int64)
        self._table_address = self._table.ctypes.data
        self._seconds_per_row = 0.0

    def _work(self, ids: np.ndarray, steps: int, next_row: ctypes.c_int64) -> float:
        start = time.perf_counter()
        self._run(self._table_address, ids.ctypes.data, len(ids), steps, ctypes.byref(next_row))
        return time.perf_counter() - start

    def __call__(self, ids: np.ndarray, steps: int, max_threads: int) -> None:
        """Run the int32 rows `ids` for `steps` steps. No row's result depends on the threads or on other rows."""
        threads = min(max_threads, math.ceil(len(ids) / WIDTH), int(self._seconds_per_row * len(ids) / _SECONDS_PER_THREAD))
        next_row = ctypes.c_int64(0)
        helpers = [_helpers.submit(self._work, ids, steps, next_row) for _ in range(threads - 1)]
        try:
            seconds = self._work(ids, steps, next_row)
        finally:
            helped = sum(helper.result() for helper in helpers if not helper.cancel())
        self._seconds_per_row = (seconds + helped) / len(ids)
