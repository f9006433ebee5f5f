"""Wraps a traced activation in vectorised loops, and compiles them with LLVM.

The tensor is dense, seen as (outer, channels, inner). When inner is 1, as in
channels-last, a vector holds neighbouring channels. Otherwise it holds neighbouring
pixels of one channel.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import llvmlite.binding as llvm
from llvmlite import ir

from .cpu_vectors import F32, I8, I16, I32, I64, Vectors
from .elementary import SPELT_OUT
from .steps import Program, Step, schedule

# A kernel's one argument is a record of these 64-bit fields, then the call's
# numbers as doubles.
_SIZES = ("tasks", "tasks_per_ticket", "rows_per_task", "outer", "channels", "inner")
FIELDS = ("ticket", *_SIZES, "x", "g", "out", "table", "sums")
# Channels-last rows that share one load of the parameters and one update of their sums.
TILE_ROWS = 16
_Known = dict[str, ir.Value]


class Variant(NamedTuple):
    program: Program
    backward: bool
    bfloat16: bool
    channels_last: bool
    streaming: bool  # write past the cache; the vectors must be whole and aligned


class Processor(NamedTuple):
    name: str
    features: str

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def lanes(self) -> int:
        return 16 if self.has("avx512f") else 8


@cache
def host() -> Processor:
    try:
        return Processor(
            llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
        )
    except RuntimeError:  # LLVM cannot list the features on every system
        return Processor("generic", "")


def compile_kernel(variant: Variant, processor: Processor) -> tuple[int, Any]:
    """The address of `void kernel(record *)`, and the object that owns its memory."""
    llvm.check_jit_execution()
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu=processor.name, features=processor.features, jit=True
    )
    module = llvm.parse_assembly(str(_Writer(variant, processor).module))
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_unrolling = tuning.loop_vectorization = tuning.slp_vectorization = False
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    return engine.get_function_address("kernel"), engine


def _abreast(steps: Sequence[Step]) -> int:
    """How many vectors take each step together.

    A polynomial's terms each wait for the last, and other vectors fill that time.
    Plain arithmetic gains less than it loses by running out of registers.
    """
    return 4 if any(step.operation in ("fma", "div") for step in steps) else 1


class _Writer(Vectors):
    """Writes one kernel. Each thread takes tickets for tasks until none is left."""

    def __init__(self, variant: Variant, processor: Processor) -> None:
        self.variant, self.processor = variant, processor
        self.steps = schedule(variant.program, variant.backward, SPELT_OUT)
        self.element = I16 if variant.bfloat16 else F32
        self.abreast = _abreast(self.steps.each)
        kernel = ir.Function(
            ir.Module(), ir.FunctionType(ir.VoidType(), [I64.as_pointer()]), "kernel"
        )
        super().__init__(kernel, processor.lanes)
        b, record = self.b, kernel.args[0]
        self.arg = arg = {
            name: b.load(b.gep(record, [I64(i)])) for i, name in enumerate(FIELDS) if i
        }
        self.numbers = {}
        for j in range(variant.program.numbers):
            bits = b.load(b.gep(record, [I64(len(FIELDS) + j)]))
            number = b.fptrunc(b.bitcast(bits, ir.DoubleType()), F32)
            self.numbers[f"n{j}"] = self.splat(number)
        self.totals = {name: b.alloca(self.zero.type) for name in self.steps.sums}

        with self.loop(I64(0), arg["tasks"]):
            first = b.mul(
                b.atomic_rmw("add", record, I64(1), "monotonic"),
                arg["tasks_per_ticket"],
            )
            with b.if_then(b.icmp_signed(">=", first, arg["tasks"])):
                b.ret_void()
            last = self.end(first, arg["tasks_per_ticket"], arg["tasks"])
            with self.loop(first, last) as task:
                if variant.channels_last:
                    self.channels_last_task(task)
                else:
                    self.contiguous_task(task)
            b.fence("seq_cst")  # streamed stores are not ordered otherwise
        b.ret_void()

    def channels_last_task(self, chunk: ir.Value) -> None:
        """All channels of one chunk of rows."""
        b, channels = self.b, self.arg["channels"]
        first, last = self.rows(chunk)

        def column(channel: ir.Value, mask: ir.Value | None) -> None:
            table = self.cells("table", I64(0), channel)
            known = self.prepare([self.load(address, mask) for address in table])
            # Walking down columns defeats the hardware's prefetcher, so fetch the next
            # tile in memory order.
            ahead = b.add(
                b.mul(tile, channels), b.mul(b.add(channels, channel), I64(TILE_ROWS))
            )

            def some_rows(rows: list[ir.Value]) -> None:
                for row in rows:
                    step = b.mul(b.sub(row, tile), I64(self.lanes))
                    self.prefetch(b.add(ahead, step))
                places = [b.add(b.mul(row, channels), channel) for row in rows]
                self.activate(places, known, mask)

            end = self.end(tile, I64(TILE_ROWS), last)
            self.in_groups(tile, end, 1, self.abreast if mask is None else 1, some_rows)
            sums = {name: b.load(total) for name, total in self.totals.items()}
            cells = self.cells("sums", chunk, channel)
            for gradient, address in zip(self.finish(known, sums), cells, strict=False):
                self.store(b.fadd(self.load(address, mask), gradient), address, mask)

        with self.loop(first, last, TILE_ROWS) as tile:
            whole = self.whole_vectors(channels)
            with self.loop(I64(0), whole, self.lanes) as channel:
                column(channel, None)
            with self.rest(whole, channels) as mask:
                column(whole, mask)

    def contiguous_task(self, task: ir.Value) -> None:
        """One channel of one chunk of rows."""
        b, channels, inner = self.b, self.arg["channels"], self.arg["inner"]
        chunk, channel = b.udiv(task, channels), b.urem(task, channels)
        table = self.cells("table", I64(0), channel)
        known = self.prepare([self.splat(b.load(address)) for address in table])
        # For small planes, this fetches one that a later task will want.
        ahead = self.end(inner, inner, I64(1024))

        def pixels(starts: list[ir.Value], mask: ir.Value | None = None) -> None:
            places = [b.add(plane, start) for start in starts]
            for place in places:
                self.prefetch(b.add(place, ahead))
            self.activate(places, known, mask)

        whole = self.whole_vectors(inner)
        with self.loop(*self.rows(chunk)) as row:
            plane = b.mul(b.add(b.mul(row, channels), channel), inner)
            self.in_groups(I64(0), whole, self.lanes, self.abreast, pixels)
            with self.rest(whole, inner) as mask:
                pixels([whole], mask)
        sums = {name: self.across(b.load(total)) for name, total in self.totals.items()}
        cells = self.cells("sums", chunk, channel)
        for gradient, address in zip(self.finish(known, sums), cells, strict=False):
            b.store(b.extract_element(gradient, I32(0)), address)

    def prepare(self, parameters: list[ir.Value]) -> _Known:
        """Clears the sums, and computes what a channel's elements have in common."""
        for total in self.totals.values():
            self.b.store(self.zero, total)
        known = self.numbers | {f"p{j}": p for j, p in enumerate(parameters)}
        for step in self.steps.before:
            self.perform(step, [known])
        return known

    def activate(
        self, places: Sequence[ir.Value], known: _Known, mask: ir.Value | None
    ) -> None:
        """Takes a vector at each place through the steps, and stores its result."""
        b, vectors = self.b, [dict(known) for _ in places]
        for place, values in zip(places, vectors, strict=True):
            for name in self.inputs:
                stored = self.load(self.address(name, self.element, place), mask)
                values[name] = self.widen(stored)
        for step in self.steps.each:
            if step.operation != "sum":
                self.perform(step, vectors)
                continue
            total = self.totals[step.result]
            for values in vectors:
                term = self.operand(step.operands[0], values)
                term = term if mask is None else b.select(mask, term, self.zero)
                b.store(b.fadd(b.load(total), term, flags=self.LOOSE), total)
        for place, values in zip(places, vectors, strict=True):
            out = self.narrow(self.operand(self.steps.results[0], values))
            stored = self.store(out, self.address("out", self.element, place), mask)
            if self.variant.streaming and mask is None:
                stored.align = 4 * self.lanes
                stored.set_metadata("nontemporal", self.module.add_metadata([I32(1)]))

    def finish(self, known: _Known, sums: _Known) -> list[ir.Value]:
        """The parameters' gradients, of which a forward kernel has none."""
        values = known | sums
        for step in self.steps.after:
            self.perform(step, [values])
        return [self.operand(name, values) for name in self.steps.results[1:]]

    @property
    def inputs(self) -> tuple[str, ...]:
        return ("x", "g") if self.variant.backward else ("x",)

    def rows(self, chunk: ir.Value) -> tuple[ir.Value, ir.Value]:
        first = self.b.mul(chunk, self.arg["rows_per_task"])
        return first, self.end(first, self.arg["rows_per_task"], self.arg["outer"])

    def cells(
        self, name: str, chunk: ir.Value, channel: ir.Value
    ) -> Iterator[ir.Value]:
        """The addresses of [chunk, :, channel] in (chunks, parameters, channels)."""
        b, parameters = self.b, self.variant.program.parameters
        for j in range(parameters):
            row = b.add(b.mul(chunk, I64(parameters)), I64(j))
            yield self.address(
                name, F32, b.add(b.mul(row, self.arg["channels"]), channel)
            )

    def prefetch(self, index: ir.Value) -> None:
        for name in self.inputs if self.variant.streaming else (*self.inputs, "out"):
            address = self.b.bitcast(
                self.address(name, self.element, index), I8.as_pointer()
            )
            into_l1 = (I32(0), I32(3), I32(1))  # to read, to keep near, as data
            self.call("llvm.prefetch.p0", ir.VoidType(), address, *into_l1)

    def widen(self, stored: ir.Value) -> ir.Value:
        if not self.variant.bfloat16:
            return stored
        bits = self.b.shl(self.b.zext(stored, self.vector(I32)), self.constant(I32, 16))
        return self.b.bitcast(bits, self.vector(F32))

    def narrow(self, value: ir.Value) -> ir.Value:
        if not self.variant.bfloat16:
            return value
        b = self.b
        if self.processor.has("avx512bf16"):
            return self.call(
                "llvm.x86.avx512bf16.cvtneps2bf16.512", self.vector(I16), value
            )
        bits, shift = b.bitcast(value, self.vector(I32)), self.constant(I32, 16)
        # Round to nearest, ties to even.
        odd = b.and_(b.lshr(bits, shift), self.constant(I32, 1))
        rounded = b.lshr(b.add(b.add(bits, self.constant(I32, 0x7FFF)), odd), shift)
        rounded = b.select(
            b.fcmp_unordered("uno", value, value), self.constant(I32, 0x7FC0), rounded
        )
        return b.trunc(rounded, self.vector(I16))

    @contextmanager
    def loop(
        self, start: ir.Value, stop: ir.Value, step: int = 1
    ) -> Iterator[ir.Value]:
        b, before = self.b, self.b.block
        test, body, after = (b.append_basic_block() for _ in range(3))
        b.branch(test)
        b.position_at_end(test)
        index = b.phi(I64)
        index.add_incoming(start, before)
        b.cbranch(b.icmp_signed("<", index, stop), body, after)
        b.position_at_end(body)
        yield index
        index.add_incoming(b.add(index, I64(step)), b.block)
        b.branch(test)
        b.position_at_end(after)

    def in_groups(
        self,
        start: ir.Value,
        stop: ir.Value,
        step: int,
        size: int,
        body: Callable[[list[ir.Value]], None],
    ) -> None:
        """Gives `body` the indices of a range, `size` at a time and the rest singly."""
        b = self.b
        if size > 1:
            rest = b.sub(stop, b.urem(b.sub(stop, start), I64(size * step)))
            with self.loop(start, rest, size * step) as first:
                body([b.add(first, I64(i * step)) for i in range(size)])
            start = rest
        with self.loop(start, stop, step) as index:
            body([index])

    def whole_vectors(self, count: ir.Value) -> ir.Value:
        return self.b.sub(count, self.b.urem(count, I64(self.lanes)))

    @contextmanager
    def rest(self, whole: ir.Value, count: ir.Value) -> Iterator[ir.Value]:
        """Runs if elements are left after the whole vectors, and gives their mask."""
        b = self.b
        with b.if_then(b.icmp_signed(">", count, whole)):
            lane = ir.Constant(self.vector(I32), list(range(self.lanes)))
            yield b.icmp_signed(
                "<", lane, self.splat(b.trunc(b.sub(count, whole), I32))
            )

    def end(self, start: ir.Value, length: ir.Value, limit: ir.Value) -> ir.Value:
        return self.call("llvm.smin.i64", I64, self.b.add(start, length), limit)

    def address(self, name: str, element: ir.Type, index: ir.Value) -> ir.Value:
        return self.b.gep(
            self.b.inttoptr(self.arg[name], element.as_pointer()), [index]
        )

    def load(self, address: ir.Value, mask: ir.Value | None) -> ir.Value:
        vector = self.vector(address.type.pointee)
        address = self.b.bitcast(address, vector.as_pointer())
        if mask is None:
            return self.b.load(address, align=1)
        name = f"llvm.masked.load.v{self.lanes}{vector.element.intrinsic_name}.p0"
        return self.call(name, vector, address, I32(1), mask, ir.Constant(vector, None))

    def store(
        self, value: ir.Value, address: ir.Value, mask: ir.Value | None
    ) -> ir.Instruction:
        address = self.b.bitcast(address, value.type.as_pointer())
        if mask is None:
            return self.b.store(value, address, align=1)
        name = f"llvm.masked.store.v{self.lanes}{value.type.element.intrinsic_name}.p0"
        return self.call(name, ir.VoidType(), value, address, I32(1), mask)
