"""Programs through MLIR and back, including what the wire cannot hold."""

import concurrent.futures
import gc
import io
from pathlib import Path

import pytest
from blake3 import blake3

import vyre_mlir as vy
from vyre_mlir import ir as model
from vyre_mlir.analysis import kinds
from vyre_mlir.dialect import from_mlir, import_program, ir, new_context, run_pipeline, to_mlir
from vyre_mlir.dialect.base import Vyre
from vyre_mlir.dialect.modules import build_module, library_of
from vyre_mlir.dialect.source_op import SourceOp
from vyre_mlir.dialect.statement_ops import FORMAT_VERSION
from vyre_mlir.dialect.text import bytecode_of, parse_module
from vyre_mlir.ir import BufferDecl, DataType, Expr, Node
from vyre_mlir.program import Program

SAMPLE = Path(__file__).parents[2] / "lit_tests" / "dialect" / "ops.mlir"
STORED = Path(__file__).parent / "samples"
OUT = BufferDecl.output("out", 0, DataType.U32).with_count(4)


def program(*body, buffers=(OUT,)):
    return Program.wrapped(buffers, (1, 1, 1), body)


def binding(*values):
    return program(*(Node.let_bind(f"v{n}", value) for n, value in enumerate(values)))


def assert_survives(original):
    assert from_mlir(to_mlir(original)).parts() == original.parts()


class Tick(model.NodeExtension):
    def extension_kind(self):
        return "tests.dialect.tick"


class Seven(model.ExprExtension):
    def extension_kind(self):
        return "tests.dialect.seven"

    def wire_payload(self):
        return b"\0\xff"

    def result_type(self):
        return DataType.U8


model.register_node_extension("tests.dialect.tick", lambda _: Tick())
model.register_expr_extension("tests.dialect.seven", lambda _: Seven())


def with_every_op():
    """Programs that have, between them, every op that a program can."""
    word, real, opaque = Expr.gid_x(), Expr.f32(2.0), model.OpaqueOp(0x8000_0001)
    rest = binding(
        *(model.BinOp(op, word, Expr.local_y()) for op in [*model.BinaryOp, opaque]),
        *(
            model.UnOp(op, word if kinds.unary_kind(op, kinds.U32) else real)
            for op in [*model.UnaryOp, opaque]
        ),
        *(model.Atomic(op, "out", word, None, word) for op in (model.AtomicOp.FETCH_NAND, opaque)),
        Expr.atomic_compare_exchange("out", 0, Expr.bool(True), 2),
        Expr.workgroup_z(),
        Expr.subgroup_size(),
        Expr.opaque(Seven()),
    )
    first, tick = from_mlir(SAMPLE.read_text()), program(Node.opaque(Tick()))
    return {
        "statements": first,
        "operators": rest,
        "extension": tick,
        "native": native(),
        "wide": wide(),
    }


def native():
    """A program with each form of each native node."""
    i, signed, length = Expr.gid_x(), Expr.i32(-1), Expr.buf_len("out")
    count = model.Update(model.AtomicOp.ADD, "bytes", i, None, signed)
    swap = model.Update(model.AtomicOp.COMPARE_EXCHANGE, "tile", i, Expr.f32(-0.0), Expr.f32(2.0))
    return program(
        model.Threads("counts", 1),
        model.Remark('a "remark"'),
        Node.store("out", model.Index("out", (i,), (length,)), 1),
        Node.let_bind("at", model.Index("a{}", (i, signed), (length, Expr.u32(3)), checked=False)),
        model.Print("{{{}}} {:.2f} {:#x} {}\n", (count, swap, i, Expr.bool(True))),
        model.Print("plain"),
        Node.if_then(i.eq(9), [model.Fail("{} > {}", (i, length), "look again", deferred=False)]),
        Node.if_then(i.eq(8), [model.Fail("no")]),
        buffers=[
            OUT,
            BufferDecl.uniform("counts", 1, DataType.U32).with_count(4),
            BufferDecl.read_write("bytes", 2, DataType.I8),
            BufferDecl.workgroup("tile", 4, DataType.F16),
        ],
    )


def wide():
    """A program with the native nodes for 64-bit numbers, and with two local arrays of one name."""
    double = model.Convert(DataType.F64, model.GridSize(1))
    long = model.Bitcast(DataType.I64, double)
    scratch = [model.Local("t", DataType.I64, 3), Node.store("t", 2, long >> long)]
    values = [model.Math(op, (double,) * op.arity) for op in model.MathOp]
    return program(Node.block(scratch), *scratch, model.Print("{}" * len(values), tuple(values)))


def test_every_op_of_a_program_has_a_round_trip():
    programs = with_every_op()
    text = to_mlir(programs)
    declared = [op.OPERATION_NAME for op in Vyre.operations if issubclass(op, SourceOp)]
    assert [name for name in declared if f'"{name}"' not in text] == []
    for each in programs.values():
        assert_survives(each)


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
@pytest.mark.parametrize("suffix", ["mlir", "mlirbc"])
def test_the_stored_files_of_every_version_still_read_as_the_same_programs(version, suffix):
    with new_context():
        module = parse_module((STORED / f"version{version}.{suffix}").read_bytes())
        programs = library_of(module.operation)
    hashes = {name: blake3(each.to_wire()).hexdigest(8) for name, each in programs.items()}
    assert hashes == {
        "statements": "fc88dd739b420e52",
        "operators": "0f9b8f2ef022dc26",
        "extension": "847dc821a343cb5d",
        "zeros": "f743f603c05a3b3b",
    }
    assert programs["zeros"].parts() == binding(0.0, -0.0).parts()  # The wire loses that sign.


@pytest.mark.parametrize("suffix", ["mlir", "mlirbc", "lossless"])
def test_the_stored_files_with_native_nodes_still_read_as_the_same_program(suffix):
    read = Program.from_lossless if suffix == "lossless" else from_mlir
    assert read((STORED / f"native.{suffix}").read_bytes()).parts() == native().parts()


def test_passes_keep_the_native_nodes_and_the_order_of_their_effects():
    zero, one = Expr.u32(0), Expr.u32(1)
    first, second = (model.Update(model.AtomicOp.ADD, "out", zero, None, v) for v in (zero, one))
    unused = Node.let_bind("unused", model.Index("out", (Expr.i32(9),), (one,)))
    shown = model.Print("{} {} {}", (second, Expr.f32(1), first ^ second))
    with new_context():
        module = build_module(program(model.Remark("kept"), shown, unused))
        run_pipeline(module, "vyre-canonicalize{keep-effects=true}, cse, canonicalize")
        remark, printed, checked = from_mlir(module).entry()[0].body
    assert (remark, printed, checked.value) == (model.Remark("kept"), shown, unused.value)


def test_a_later_version_of_the_format_is_refused_by_name():
    text = to_mlir(program()).replace("{workgroup_size", "{version = 2, workgroup_size")
    with pytest.raises(vy.ValidationError, match=r"version 2 .* upgrade"):
        from_mlir(text)
    assert from_mlir(text.replace("version = 2", "version = 1")) == program()


def test_element_types_that_the_wire_lacks_survive():
    elements = [
        DataType.vec(DataType.vec(DataType.F16, 2), 3),
        DataType.tensor_shaped(DataType.F32, (2, 3)),
        DataType.sparse_csr(DataType.F32),
        DataType.sparse_coo(DataType.I8),
        DataType.sparse_bsr(DataType.F32, 2, 4),
        DataType.device_mesh((2, 4)),
        DataType.array(2**63),
    ]
    assert_survives(
        program(buffers=[BufferDecl.read(f"b{n}", n, e) for n, e in enumerate(elements)])
    )


def test_literals_keep_every_bit():
    floats = [0x8000_0000, 1, 0x807F_FFFF, 0x7F80_0001, 0xFFC1_2345, 0xFF80_0000, 0x3DCC_CCCD]
    wide = [2**63, 2**64 - 1, 0x7FF0_0000_0000_0001, 1]
    types = (DataType.U64, DataType.I64, DataType.F64)
    assert_survives(
        binding(
            *map(model.LitF32, floats),
            *(Expr.opaque(model.WideLiteral(type_, bits)) for type_ in types for bits in wide),
            Expr.i32(-(2**31)),
            Expr.u32(2**32 - 1),
        )
    )


def test_the_two_zeros_stay_apart_through_cse_and_canonicalize():
    floats = BufferDecl.output("out", 0, DataType.F32).with_count(2)
    zeros = program(Node.store("out", 0, 0.0), Node.store("out", 1, -0.0), buffers=[floats])
    with new_context():
        module = build_module(zeros)
        run_pipeline(module, "cse, canonicalize, vyre-canonicalize")
        assert from_mlir(module).parts() == zeros.parts()


@pytest.mark.parametrize(
    "name", ['a"b', "a\\b", "a\nb\r", "%0", "../x", "größe 名", "", "\0", "({["]
)
def test_any_name_survives(name):
    copy = Node.async_load_ext(name, name, 0, 4, name)
    body = [Node.let_bind(name, Expr.call(name, [Expr.buffer_ref(name)])), copy, Node.trap(0, name)]
    region = model.Region(name, name, (*body, Node.loop_for(name + "i", 0, 1, [])))
    named = program(region, buffers=[BufferDecl.read_write(name, 0, DataType.U32)])
    assert_survives(named.with_entry_op_id(name))
    assert from_mlir(to_mlir({name: named, "other": program()}), name) == named


def test_an_entry_is_wrapped_only_if_it_was_written_by_hand():
    bare = Program.from_raw_parts([OUT], (1, 1, 1), [Node.store("out", 0, 1)])
    assert_survives(bare)
    assert from_mlir(to_mlir(bare).replace("verbatim, ", "")) == program(*bare.entry())


@pytest.mark.parametrize(
    "spoil",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text,
        lambda text: ("\ufeff" + text + "\n\n \n").encode(),
    ],
)
def test_line_ends_and_a_byte_order_mark_change_nothing(spoil):
    clean, spoilt = from_mlir(SAMPLE.read_text()), from_mlir(spoil(SAMPLE.read_text()))
    assert spoilt.parts() == clean.parts()
    assert spoilt.entry()[0].body[-1].origin == clean.entry()[0].body[-1].origin


def test_bytecode_keeps_the_program_and_its_origins():
    with new_context():
        data = bytecode_of(parse_module(SAMPLE.read_text(), "sample.mlir").operation)
    read = from_mlir(data)
    assert read.parts() == from_mlir(SAMPLE.read_text()).parts()
    assert read.entry()[0].origin.file == "sample.mlir"


def test_origins_are_locations_and_other_statements_get_their_path():
    origin = model.Origin('dir/"k".py', 12, 5)
    placed = program(Node.store("out", 0, 1).with_origin(origin), Node.barrier())
    text = to_mlir(placed, locations=True)
    assert 'loc("entry[0].body[1]")' in text
    assert [node.origin for node in from_mlir(text).entry()[0].body] == [origin, None]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ([Node.assign("x", 1)], r"body\[0\]: no variable 'x'"),
        ([Node.assign("out", 1)], "'out' is a buffer"),
        ([Node.store("nowhere", 0, 1)], "no buffer 'nowhere'"),
        ([Node.loop_for("i", 0, 2, [Node.assign("i", 1)])], r"body\[0\].body\[0\]: 'i' counts"),
        ([Node.let_bind("x", 1), Node.block([Node.let_bind("x", 2)])], "already a variable"),
        (
            [Node.let_bind("x", Expr.add(1, 1.0)).with_origin(model.Origin("k.py", 3, 1))],
            "^k.py:3:1",
        ),
    ],
)
def test_a_program_without_a_form_is_refused_at_its_statement(body, message):
    with pytest.raises(vy.ValidationError, match=message):
        to_mlir(program(*body))


@pytest.mark.parametrize("length", [1, 3, 50])
def test_a_variable_is_wide_enough_for_all_that_reaches_it(length):
    doubles = BufferDecl.read("d", 1, DataType.F64)
    lets = [Node.let_bind(f"x{n}", 0.0) for n in range(length)]
    copies = [Node.assign(f"x{n}", Expr.var(f"x{n + 1}")) for n in range(length - 1)]
    loop = Node.loop_for("i", 0, 9, [*copies, Node.assign(f"x{length - 1}", Expr.load("d", 0))])
    chain = program(*lets, loop, buffers=[doubles])
    assert "!vyre.ref<f32>" not in to_mlir(chain)
    assert ("!vyre.ref<f64>" in to_mlir(chain)) == (length < 50)
    assert_survives(chain)


def test_a_kind_that_depends_on_the_path_is_any_but_a_type_error_is_not():
    start = [Node.let_bind("x", 0), Node.let_bind("y", 0)]
    mixed = program(*start, Node.assign("y", Expr.var("x")), Node.assign("x", Expr.i32(1)))
    assert to_mlir(mixed).count("-> !vyre.ref<!vyre.any>") == 2
    assert_survives(mixed)
    with pytest.raises(vy.ValidationError, match="cannot take ui32 and f32"):
        to_mlir(program(*start, Node.assign("x", Expr.add(Expr.var("x"), 1.0))))


def test_a_module_of_several_programs_needs_a_name():
    text = to_mlir({"a": binding(1), "b": binding(2)})
    assert from_mlir(text, "b") == binding(2)
    for name in (None, "c"):
        with pytest.raises(vy.InputError, match="name one of 'a', 'b'"):
            from_mlir(text, name)


@pytest.mark.parametrize(
    "call",
    [
        lambda: to_mlir("x"),
        lambda: to_mlir({"a": 1}),
        lambda: to_mlir({1: program()}),
        lambda: to_mlir({"\ud800": program()}),
        lambda: from_mlir(7),
        lambda: from_mlir(""),
        lambda: run_pipeline("text", "cse"),
        lambda: import_program(program(), None),
    ],
)
def test_what_is_no_program_is_an_input_error(call):
    with pytest.raises(vy.InputError):
        call()


def test_results_outlive_their_context_and_the_passes_run_in_it():
    with new_context() as context:
        module = build_module(binding(Expr.add(1, Expr.gid_x())))
        early = from_mlir(module)
        run_pipeline(module, "vyre-canonicalize, canonicalize")
    del context
    gc.collect()
    module.operation.print(file=(text := io.StringIO()))
    assert "vyre.add" not in text.getvalue()
    del module
    gc.collect()
    assert early == binding(Expr.add(1, Expr.gid_x()))


def test_a_module_that_a_user_broke_is_refused():
    with new_context():
        module = build_module(binding(1))
        module.body.operations[0].attributes["workgroup_size"] = ir.UnitAttr.get()
    with pytest.raises(vy.ValidationError, match="workgroup_size"):
        from_mlir(module)


@pytest.mark.long
def test_eight_threads_get_their_own_programs_back():
    def work(seed):
        original = binding(*(Expr.add(seed + n, Expr.gid_x()) for n in range(40)))
        with new_context():
            module = parse_module(to_mlir(original))
            run_pipeline(module, "vyre-canonicalize")
            return from_mlir(module) == original.canonicalized()

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(16)))
