"""Elements that are not one word, sizes that are not whole words, and copies."""

import numpy as np
import pytest

import vyre_mlir as vy
from tests.convert.kit import (
    GID,
    LID,
    agree,
    barrier,
    cast,
    let,
    load,
    loop,
    noise,
    program,
    store,
    var,
    when,
    words,
)
from vyre_mlir.ir import Atomic, AtomicOp, DataType, Expr, MemoryOrdering, Node

U8, U16, U32, BYTES = DataType.U8, DataType.U16, DataType.U32, DataType.BYTES
ELEMENTS = [U8, U16, DataType.vec(U8, 3), DataType.vec(U16, 3), DataType.U64, DataType.VEC4_U32]
ELEMENTS += [DataType.I4, DataType.vec(DataType.I4, 3)]


def test_elements_of_any_width_are_exact_in_buffers_of_any_size(device):
    """Neighbours store into one word, and the last index would wrap as a byte offset."""
    stores = []
    for n, _ in enumerate(ELEMENTS):
        stores += [
            when((GID % 5).ne(4), store(f"to{n}", GID, load(f"from{n}", GID ^ 1))),
            store(f"to{n}", GID + 2**31, load(f"from{n}", GID + 2**31)),
            store("lengths", n, Expr.buf_len(f"from{n}")),
        ]
    read = {f"from{n}": element for n, element in enumerate(ELEMENTS)}
    change = {f"to{n}": element for n, element in enumerate(ELEMENTS)}
    subject = program(*stores, read=read, change=change | {"lengths": U32})
    runs = [
        {name: noise(size, seed) for seed, name in enumerate(read | change)} | {"lengths": words(8)}
        for size in (*range(10), 17, 1001)
    ]
    agree(subject, device, *runs, grid=16)


def test_bytes_load_and_store_to_the_end_of_their_buffers(device):
    at, to = load("places", 0), load("places", 1)
    subject = program(
        store("head", 0, load("source", at)),
        store("copy", to, load("source", at)),
        store("source", to, load("source", at)),
        store("word", to, 0x0403_0201),
        size=1,
        read={"places": U32},
        change={"head": U32} | dict.fromkeys(("source", "copy", "word"), BYTES),
    )
    runs = [
        {"places": np.uint32(places), "head": words(1), "source": noise(size)}
        | {"copy": noise(size + 2, 1), "word": noise(size, 2)}
        for size in (0, 1, 3, 6, 41)
        for places in ((0, 0), (1, 2), (5, 0), (2, 39), (2**32 - 1, 1), (0, 2**32 - 2))
    ]
    agree(subject, device, *runs, grid=1)


def copy(kind, source, destination, *between):
    start = Node.async_load_ext if kind == "load" else Node.async_store
    offset, size = load("shape", 0), load("shape", 1)
    return [start(source, destination, offset, size, "t"), *between, Node.async_wait("t")]


@pytest.mark.parametrize("kind", ["load", pytest.param("store", marks=pytest.mark.long)])
def test_a_copy_reads_at_its_start_and_writes_at_its_wait(device, kind):
    meanwhile = [store("b", 1, load("c", 0)), store("b", 9, load("c", 2))]
    subject = program(
        *copy(kind, "a", "a"),
        loop("k", 0, 2, copy(kind, "a", "b")),
        *copy(kind, "b", "c", *meanwhile),
        size=1,
        read={"shape": U32},
        change=dict.fromkeys("abc", U8),
    )
    runs = [
        {"shape": np.uint32([offset, size]), "a": noise(23), "b": noise(30, 1), "c": noise(21, 2)}
        for offset in (0, 1, 3, 4, 6, 22, 2**32 - 1)
        for size in (0, 1, 2, 4, 7, 16, 29, 2**32 - 1)
    ]
    agree(subject, device, *runs, grid=1)


def test_each_invocation_may_have_its_own_copy_pending(device):
    subject = program(
        when(
            LID.lt(3),
            Node.async_store("a", "tile", LID * 5, 5, "t"),
            otherwise=[Node.async_store("b", "tile", LID + 12, 1, "t")],
        ),
        Node.async_wait("t"),
        barrier,
        store("out", GID, load("tile", LID)),
        read={"a": U8, "b": U8},
        change={"out": U8},
        shared={"tile": (77, U8)},
    )
    agree(subject, device, {"a": noise(4), "b": noise(4, 1), "out": bytes(64)})


def test_fetch_nand_and_the_weak_compare_exchange_are_atomic(device):
    def atomic(op, index, expected, value):
        value = Expr.u32(value) if isinstance(value, int) else value
        return Atomic(op, "cells", Expr.u32(index), expected, value, MemoryOrdering.SEQ_CST)

    subject = program(
        when(GID.ne(0), store("flips", GID, atomic(AtomicOp.FETCH_NAND, 0, None, 2**32 - 1))),
        let("old", atomic(AtomicOp.COMPARE_EXCHANGE_WEAK, 1, Expr.u32(0), GID + 1)),
        store("wins", GID, cast(U32, var("old").eq(0))),
        change=dict.fromkeys(("cells", "flips", "wins"), U32),
    )
    inputs = {"cells": words(2), "flips": words(1024), "wins": words(1024)}
    out = vy.compile(subject, device).run(inputs)
    assert out["cells"].tolist() == [2**32 - 1, out["wins"].argmax() + 1]
    assert (np.count_nonzero(out["flips"]), out["wins"].sum()) == (511, 1)
