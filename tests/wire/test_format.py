import dataclasses
import functools
import pickle
from pathlib import Path

import pytest
from blake3 import blake3

from tests.ir.arbitrary import Marker, arbitrary_program
from vyre_mlir import ir, wire
from vyre_mlir.errors import WireError
from vyre_mlir.ir import Access, BufferDecl, DataType, Expr, Node
from vyre_mlir.program import Program
from vyre_mlir.wire import tags
from vyre_mlir.wire.writer import assemble

SAMPLES = Path(__file__).parent / "samples"
U32 = DataType.U32
OUT = BufferDecl.output("out", 0, U32).with_count(1)
DATA = BufferDecl.read("data", 1, U32)
SEVEN = Program.wrapped([OUT], (1, 1, 1), [Node.store("out", 0, 7)])


def sample(version):
    """The program stored for each version; later ones use what that version added."""
    data = DATA.with_count(4).with_hints(ir.MemoryHints(1, 16, ir.CacheLocality.STREAMING))
    body = [Node.store("out", 0, Expr.subgroup_max(Expr.load("data", Expr.gid_x()) + 1))]
    if version >= 5:
        body.append(Node.let_bind("sum", Expr.call("sum", [Expr.buffer_ref("data")])))
    if version >= 6:
        data = data.with_linear_type(ir.LinearType.RELEVANT).with_shape_predicate(
            ir.AffineRange(-1, 8, 0, 4) | ~ir.AtMost(2)
        )
    return Program.wrapped([OUT, data], (32, 1, 1), body).with_entry_op_id("sample")


def holding(*items):
    buffers = [item for item in items if isinstance(item, BufferDecl)]
    nodes = [item for item in items if isinstance(item, Node)]
    nodes += [Node.let_bind("x", item) for item in items if isinstance(item, Expr)]
    return Program.wrapped(buffers, (1, 1, 1), nodes)


def nest(wrap, core, times):
    return functools.reduce(lambda inner, _: wrap(inner), range(times), core)


def patched(old, new):
    """The smallest program, with one piece replaced and the checksum repaired."""
    data = SEVEN.to_wire()
    assert data[40:].count(old) == 1
    body = data[40:].replace(old, new)
    return data[:8] + blake3(body).digest() + body


@pytest.mark.parametrize("version", tags.READABLE_VERSIONS)
def test_a_stored_sample_of_each_version_still_reads(version):
    text = (SAMPLES / f"version{version}.txt").read_text()
    assert text.splitlines()[2].startswith(f"565952450{version}00")
    assert Program.from_text(text).parts() == sample(version).parts()
    assert (sample(version).to_text() == text) == (version == tags.VERSION)


def test_a_stored_lossless_sample_still_reads_and_is_still_written():
    data = (SAMPLES / "lossless1.txt").read_bytes()
    assert Program.from_lossless(data).parts() == sample(6).parts()
    assert sample(6).to_lossless() == data


def test_the_lossless_encoding_still_gives_each_class_and_field_its_meaning():
    data = (SAMPLES / "lossless1_every_kind.txt").read_bytes()
    program = Program.from_lossless(data)
    assert set(map(type, ir.walk(program.entry()))) == {*tags.EXPR_TAGS, *tags.NODE_TAGS}
    assert program.to_lossless() == data
    assert program.canonical_wire_hash().hex().startswith("eb4116b837caa157")


def test_the_smallest_program_has_upstreams_fingerprint():
    assert len(SEVEN.to_wire()) == 197
    assert (
        SEVEN.fingerprint().hex()
        == "4dc62774ad60c001f7aab98351f9f39752aa4ed9205d5e4cc1b21004f2884c96"
    )


def test_whatever_is_written_reads_back_and_gives_the_same_bytes():
    kinds = set()
    for seed in range(600):
        program = arbitrary_program(seed)
        try:
            data = program.to_wire()
        except WireError:
            continue
        decoded = Program.from_wire(data)
        assert decoded.to_wire() == data
        assert decoded.buffers() == program.buffers()
        assert decoded.fingerprint() == program.fingerprint()
        assert Program.from_text(program.to_text()).parts() == decoded.parts()
        if ir.LitF32 not in map(type, ir.walk(program.entry())):
            assert decoded.parts() == program.parts()
            kinds |= set(map(type, ir.walk(program.entry())))
    assert kinds == {*tags.EXPR_TAGS, *tags.NODE_TAGS} - {ir.LitF32}


def test_the_lossless_encoding_keeps_every_program_with_its_origins():
    for seed in range(300):
        program = arbitrary_program(seed)
        loaded = pickle.loads(pickle.dumps(program))
        assert loaded.parts() == program.parts()
        origins = [
            [node.origin for node in ir.walk_nodes(each.entry())] for each in (loaded, program)
        ]
        assert origins[0] == origins[1]
        bare = program.with_rewritten_entry(
            ir.rewrite(program.entry(), node=lambda node: [node.with_origin(None)])
        )
        assert program.to_lossless(origins=False) == bare.to_lossless()


@pytest.mark.parametrize(
    ("written", "read"),
    [(0x8000_0000, 0), (0x807F_FFFF, 0), (0xFFC0_0001, 0x7FC0_0000), (0xFF80_0000, 0xFF80_0000)],
)
def test_the_wire_merges_float_literals_and_the_lossless_encoding_does_not(written, read):
    program, merged = holding(ir.LitF32(written)), holding(ir.LitF32(read))
    assert Program.from_wire(program.to_wire()).parts() == merged.parts()
    assert (program.to_lossless() == merged.to_lossless()) == (written == read)


@pytest.mark.parametrize(
    ("build", "limit"),
    [
        (lambda n: holding(nest(Expr.negate, Expr.u32(1), n - 3)), tags.MAX_DECODE_DEPTH),
        (lambda n: holding(nest(lambda e: e + 1, Expr.u32(1), n - 3)), tags.MAX_DECODE_DEPTH),
        (
            lambda n: holding(nest(lambda s: Node.block([s]), Node.return_(), n - 2)),
            tags.MAX_DECODE_DEPTH,
        ),
        (
            lambda n: holding(Expr.cast(nest(DataType.sparse_coo, U32, n - 4), 1)),
            tags.MAX_DECODE_DEPTH,
        ),
        (lambda n: holding(Expr.call("f", [0] * n)), tags.MAX_ARGS),
        (lambda n: holding(Expr.var("v" * n)), tags.MAX_STRING_LEN),
        (lambda n: holding(Expr.cast(DataType.device_mesh([1] * n), 1)), tags.MAX_DIMENSIONS),
        (lambda n: holding(*[DATA] * n), tags.MAX_BUFFERS),
        (
            lambda n: holding(DATA.with_shape_predicate(nest(ir.Not, ir.AtLeast(1), n - 1))),
            tags.MAX_SHAPE_PREDICATE_DEPTH,
        ),
        (lambda n: holding(Node.opaque(Marker(bytes(n - 48)))), tags.MAX_OPAQUE_PAYLOAD_LEN),
    ],
)
def test_each_limit_is_the_largest_value_allowed(build, limit):
    assert wire.is_wire(build(limit).to_wire())  # Writing includes reading back.
    with pytest.raises(WireError, match=f"{limit:,}"):
        build(limit + 1).to_wire()


@pytest.mark.parametrize(
    ("program", "reason"),
    [
        (holding(nest(Expr.negate, Expr.u32(1), 100)), "nest more than 64"),
        (holding(BufferDecl.read("a", 0, DataType.vec(U32, 3))), "'a' has vec elements"),
        (holding(OUT.with_count(0).with_pipeline_live_out(False)), "count of 0"),
        (holding(DATA.with_output_byte_range((0, 4))), "past its 0 declared bytes"),
        (holding(ir.UnOp(ir.OpaqueOp(1), Expr.u32(1))), "lacks bit 31"),
    ],
)
def test_bytes_that_no_reader_accepts_are_not_written_but_are_hashed(program, reason):
    with pytest.raises(WireError, match=f"no reader would accept it.*{reason}"):
        program.to_wire()
    assert program.fingerprint() == blake3(assemble(program.parts(), canonical=False)).digest()
    assert Program.from_lossless(program.to_lossless()).parts() == program.parts()


@pytest.mark.parametrize(
    "program",
    [
        Program.wrapped([], (1, 0, 1), []),
        holding(OUT.with_count(0)),
        holding(BufferDecl.workgroup("w", 0, U32)),
        holding(OUT.with_output_byte_range((3, 2))),
        holding(OUT.with_output_byte_range((0, 2**40))),
        holding(dataclasses.replace(OUT, element=DataType.TENSOR, output_byte_range=(0, 0))),
        holding(BufferDecl.storage("a", 0, Access.READ_ONLY, DataType.sparse_csr(U32))),
        holding(Expr.cast(DataType.array(2**32), 1) ^ Expr.gid_x()),
    ],
)
def test_an_unwritable_program_has_a_private_fingerprint(program):
    with pytest.raises(WireError, match=r"cannot write.*Fix:"):
        program.canonical_wire_hash()
    with pytest.raises(WireError) as caught:
        program.to_text()
    assert caught.value.kind == "WireEncodeFailed"
    twin = Program.from_lossless(program.to_lossless())
    variants = [
        program.with_entry_op_id("other"),
        program.with_non_composable_with_self(True),
        program.with_rewritten_buffers([*program.buffers(), DATA]),
        *(program.map_entry(lambda entry, n=n: [*entry, Node.let_bind("y", n)]) for n in (1, 2)),
    ]
    assert twin.fingerprint() == program.fingerprint()
    assert len({each.fingerprint() for each in [program, *variants]}) == 6
    assert program.canonicalized().canonicalized() == program.canonicalized()


@pytest.mark.parametrize(
    ("data", "offset", "complaint"),
    [
        (b"", 0, "expected b'VYRE'"),
        (b"VYRE\6\0\4\0", 8, "ends in the middle"),
        (b"VYRE\7\0", 4, "expected version 6 but found 7"),
        (b"VYRE\6\0\5\0" + bytes(32), 6, "flags"),
        (SEVEN.to_wire() + b"\0", 8, "checksum"),
        (patched(b"\2\x15vyre", b"\xff\xff\x7f\x15vyre"), 40, "record count is 2,097,151"),
        (patched(b"root\0\1\0\0\0", b"root\0\xff\xff\xff\xff"), 157, "over the limit of 1,000,000"),
        (patched(b"root\0", b"root\2"), 156, "expected 0 or 1"),
        (patched(b"root", b"ro\xfft"), 154, "not UTF-8"),
        (patched(b"\0\7\0\0\0", b"\x63\7\0\0\0"), 174, "99 is not the tag of an expression"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_gives_the_offset_and_the_cause(data, offset, complaint):
    with pytest.raises(WireError, match=f"at byte {offset}, .*{complaint}") as caught:
        Program.from_wire(data)
    assert pickle.loads(pickle.dumps(caught.value)).offset == offset


def test_input_over_the_size_limit_is_refused_unread():
    with pytest.raises(WireError, match="67,108,864"):
        Program.from_wire(b"VYRE" + bytes(tags.MAX_PROGRAM_BYTES))


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text.replace("\n", "\r\n") + "\r\n\r\n",
        lambda text: text + "\n\n\n",
        lambda text: text + "   \n\t\r\n",
        lambda text: text.rstrip(),
        lambda text: text.replace("\n", " \t \n"),
        lambda text: text.replace("\n", " \r\n\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: f"\n{text}".replace("\n", "\n    "),
        lambda text: text[:28] + "\n" + text[28:30] + "\n" + text[30:].upper(),
    ],
)
def test_text_from_any_editor_reads_as_clean_text_does(change):
    text = change(SEVEN.to_text())
    assert wire.is_wire_text(text.encode())
    assert Program.from_text(text) == Program.from_text(text.encode()) == SEVEN


@pytest.mark.parametrize(
    ("text", "kind", "place"),
    [
        ("", "MissingHeader", "line 1"),
        ("vyre_ir v0.1 x\n", "MissingHeader", "line 1.*found 'vyre_ir v0.1 x'"),
        ("vyre_ir v0.1\rwire_bytes 1\r \ra\rb\r", "OddHexLineLength", "line 4"),
        ("vyre_ir v0.1\n", "MissingWireBytesLine", "line 2"),
        ("vyre_ir v0.1\nwire_bytes 67108865\n", "WireBytesTooLarge", "line 2"),
        ("vyre_ir v0.1\nwire_bytes 1\n\nabc\n", "OddHexLineLength", "line 4"),
        ("vyre_ir v0.1\r\nwire_bytes 1\r\nab ag\r\n", "InvalidHexCharacter", "line 3, 'g'"),
        ("vyre_ir v0.1\nwire_bytes 2\nab\n", "DeclaredLengthMismatch", "line 2"),
        ("vyre_ir v0.1\nwire_bytes 1\nab\n", "WireDecodeFailed", "byte 0"),
    ],
)
def test_bad_text_is_refused_under_upstreams_name(text, kind, place):
    with pytest.raises(WireError, match=place) as caught:
        Program.from_text(text)
    assert caught.value.kind == kind


@pytest.mark.parametrize(
    "token", ['["Program"]', '["os.system"]', '["WideLiteral"]', '["eval","1"]']
)
def test_the_lossless_reader_builds_only_the_irs_own_values(token):
    with pytest.raises(WireError, match="stored program"):
        Program.from_lossless(f'vyre-lossless 1\n[{token},"x"]'.encode())
