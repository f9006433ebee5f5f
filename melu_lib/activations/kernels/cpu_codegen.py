"""Wraps a traced activation in vectorised loops, and compiles them with LLVM.

The tensor is dense, seen as (outer, channels, inner). When inner is 1, as in
channels-last, a vector holds neighbouring channels. Otherwise it holds neighbouring
pixels of one channel.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from math import factorial, log
from typing import Any, NamedTuple

import llvmlite.binding as llvm
from llvmlite import ir

from .elementwise import trace

I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
F32 = ir.FloatType()

# A kernel's one argument is a record of these 64-bit fields, then maxInput as a double.
_SIZES = ("tasks", "tasks_per_ticket", "rows_per_task", "outer", "channels", "inner")
FIELDS = ("ticket", *_SIZES, "x", "g", "out", "table", "sums")
# Channels-last rows that share one load of the parameters and one update of their sums.
TILE_ROWS = 16


class Variant(NamedTuple):
    family: str
    parameters: int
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


class _Writer:
    """Writes one kernel. Each thread takes tickets for tasks until none is left."""

    def __init__(self, variant: Variant, processor: Processor) -> None:
        self.variant, self.processor = variant, processor
        self.steps, self.results = trace(
            variant.family, variant.parameters, variant.backward
        )
        self.lanes = processor.lanes
        self.element = I16 if variant.bfloat16 else F32
        self.zero = self.constant(F32, 0.0)
        self.module = ir.Module()
        kernel = ir.Function(
            self.module, ir.FunctionType(ir.VoidType(), [I64.as_pointer()]), "kernel"
        )
        self.b = b = ir.IRBuilder(kernel.append_basic_block())
        record = kernel.args[0]
        self.arg = arg = {
            name: b.load(b.gep(record, [I64(i)])) for i, name in enumerate(FIELDS) if i
        }
        max_input = b.bitcast(
            b.load(b.gep(record, [I64(len(FIELDS))])), ir.DoubleType()
        )
        self.m = self.splat(b.fptrunc(max_input, F32))
        self.totals = [b.alloca(self.zero.type) for _ in self.results[1:]]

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
            p = [
                self.load(address, mask)
                for address in self.cells("table", I64(0), channel)
            ]
            # Walking down columns defeats the hardware's prefetcher, so fetch the next
            # tile in memory order.
            ahead = b.add(
                b.mul(tile, channels), b.mul(b.add(channels, channel), I64(TILE_ROWS))
            )
            with self.loop(tile, self.end(tile, I64(TILE_ROWS), last)) as row:
                self.prefetch(b.add(ahead, b.mul(b.sub(row, tile), I64(self.lanes))))
                self.activate(b.add(b.mul(row, channels), channel), p, mask)
            for address, total in zip(
                self.cells("sums", chunk, channel), self.totals, strict=False
            ):
                self.store(
                    b.fadd(self.load(address, mask), b.load(total)), address, mask
                )
            self.reset_totals()

        self.reset_totals()
        with self.loop(first, last, TILE_ROWS) as tile:
            self.vectors(channels, column)

    def contiguous_task(self, task: ir.Value) -> None:
        """One channel of one chunk of rows."""
        b, channels, inner = self.b, self.arg["channels"], self.arg["inner"]
        chunk, channel = b.udiv(task, channels), b.urem(task, channels)
        p = [
            self.splat(b.load(address))
            for address in self.cells("table", I64(0), channel)
        ]
        # For small planes, this fetches one that a later task will want.
        ahead = self.end(inner, inner, I64(1024))

        def pixels(start: ir.Value, mask: ir.Value | None) -> None:
            self.prefetch(b.add(b.add(plane, start), ahead))
            self.activate(b.add(plane, start), p, mask)

        self.reset_totals()
        with self.loop(*self.rows(chunk)) as row:
            plane = b.mul(b.add(b.mul(row, channels), channel), inner)
            self.vectors(inner, pixels)
        for address, total in zip(
            self.cells("sums", chunk, channel), self.totals, strict=False
        ):
            reduce = f"llvm.vector.reduce.fadd.v{self.lanes}f32"
            b.store(
                self.call(reduce, F32, F32(0.0), b.load(total), fastmath=["reassoc"]),
                address,
            )

    def activate(
        self, index: ir.Value, p: list[ir.Value], mask: ir.Value | None
    ) -> None:
        """Runs the traced code on a vector. Stores its first result, sums the rest."""
        b = self.b
        # These allow fused multiply-adds and masked adds, and keep NaN and infinity.
        flags = ["contract", "nsz"]
        operations: dict[str, Callable[..., ir.Value]] = {
            "add": lambda u, v: b.fadd(u, v, flags=flags),
            "sub": lambda u, v: b.fsub(u, v, flags=flags),
            "mul": lambda u, v: b.fmul(u, v, flags=flags),
            "truediv": b.fdiv,
            "exp": self.exp,
            "erf": self.erf,
            "lt": lambda u, v: b.fcmp_ordered("<", u, v),
            "gt": lambda u, v: b.fcmp_ordered(">", u, v),
            "le": lambda u, v: b.fcmp_ordered("<=", u, v),
            "where": b.select,
        }
        values = {"m": self.m, **{f"p{j}": parameter for j, parameter in enumerate(p)}}
        for name in self.inputs:
            values[name] = self.widen(
                self.load(self.address(name, self.element, index), mask)
            )
        for result, operation, operands in self.steps:
            values[result] = operations[operation](
                *(
                    values[u] if isinstance(u, str) else self.constant(F32, u)
                    for u in operands
                )
            )
        out, *terms = (values[name] for name in self.results)
        stored = self.store(
            self.narrow(out), self.address("out", self.element, index), mask
        )
        if self.variant.streaming and mask is None:
            stored.align = 4 * self.lanes
            stored.set_metadata("nontemporal", self.module.add_metadata([I32(1)]))
        # Masked lanes have g = 0, so they add nothing.
        for total, term in zip(self.totals, terms, strict=True):
            b.store(operations["add"](b.load(total), term), total)

    def exp(self, x: ir.Value) -> ir.Value:
        """2^n e^r with |r| <= ln(2) / 2. LLVM's would call libm once for each lane."""
        b = self.b
        for beyond, bound in (("<", -60.0), (">", 60.0)):  # clear of slow subnormals
            limit = self.constant(F32, bound)
            x = b.select(b.fcmp_ordered(beyond, x, limit), limit, x)
        # Beside 1.5 * 2^23 a float has no bits for a fraction, so the last bits of
        # this sum hold n + 127.
        shift = 1.5 * 2**23 + 127
        shifted = self.polynomial(x, [shift, 1 / log(2)])
        n = b.fsub(shifted, self.constant(F32, shift))
        r = b.fadd(
            x,
            b.fmul(n, self.constant(F32, -log(2)), flags=["contract"]),
            flags=["contract"],
        )
        power = b.bitcast(
            b.shl(b.bitcast(shifted, self.vector(I32)), self.constant(I32, 23)), x.type
        )
        return b.fmul(power, self.polynomial(r, [1 / factorial(i) for i in range(7)]))

    def erf(self, x: ir.Value) -> ir.Value:
        """Abramowitz and Stegun's 7.1.26, which is within 1.5e-7."""
        b, one = self.b, self.constant(F32, 1.0)
        size = self.call(f"llvm.fabs.v{self.lanes}f32", x.type, x)
        t = b.fdiv(one, self.polynomial(size, [1, 0.3275911]))
        tail = self.polynomial(
            t, [0, 0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429]
        )
        bell = self.exp(b.fsub(self.zero, b.fmul(x, x), flags=["contract", "nsz"]))
        return self.call(
            f"llvm.copysign.v{self.lanes}f32",
            x.type,
            b.fsub(one, b.fmul(tail, bell)),
            x,
        )

    def polynomial(self, x: ir.Value, coefficients: list[float]) -> ir.Value:
        """The constant term comes first."""
        *rest, total = (
            self.constant(F32, float(coefficient)) for coefficient in coefficients
        )
        for coefficient in reversed(rest):
            total = self.call(
                f"llvm.fmuladd.v{self.lanes}f32", x.type, total, x, coefficient
            )
        return total

    @property
    def inputs(self) -> tuple[str, ...]:
        return ("x", "g") if self.variant.backward else ("x",)

    def reset_totals(self) -> None:
        for total in self.totals:
            self.b.store(self.zero, total)

    def rows(self, chunk: ir.Value) -> tuple[ir.Value, ir.Value]:
        first = self.b.mul(chunk, self.arg["rows_per_task"])
        return first, self.end(first, self.arg["rows_per_task"], self.arg["outer"])

    def cells(
        self, name: str, chunk: ir.Value, channel: ir.Value
    ) -> Iterator[ir.Value]:
        """The addresses of [chunk, :, channel] in (chunks, parameters, channels)."""
        b, parameters = self.b, self.variant.parameters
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

    def vectors(
        self, count: ir.Value, body: Callable[[ir.Value, ir.Value | None], None]
    ) -> None:
        """Covers `count` elements with whole vectors, the rest with a masked one."""
        b = self.b
        left = b.urem(count, I64(self.lanes))
        whole = b.sub(count, left)
        with self.loop(I64(0), whole, self.lanes) as start:
            body(start, None)
        with b.if_then(b.icmp_signed(">", left, I64(0))):
            lane = ir.Constant(self.vector(I32), list(range(self.lanes)))
            body(whole, b.icmp_signed("<", lane, self.splat(b.trunc(left, I32))))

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

    def call(
        self, name: str, returns: ir.Type, *operands: ir.Value, **options: Any
    ) -> ir.Value:
        if name not in self.module.globals:
            ir.Function(
                self.module,
                ir.FunctionType(returns, [operand.type for operand in operands]),
                name,
            )
        return self.b.call(self.module.globals[name], operands, **options)

    def vector(self, element: ir.Type) -> ir.VectorType:
        return ir.VectorType(element, self.lanes)

    def constant(self, element: ir.Type, value: float) -> ir.Constant:
        return ir.Constant(self.vector(element), [value] * self.lanes)

    def splat(self, scalar: ir.Value) -> ir.Value:
        first = self.b.insert_element(
            ir.Constant(self.vector(scalar.type), None), scalar, I32(0)
        )
        return self.b.shuffle_vector(first, first, self.constant(I32, 0))
