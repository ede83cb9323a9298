"""What a kernel prints reaches standard output once for each launch, in order."""

import numpy as np
import pytest

import vyre_mlir as vy
from tests.runtime.kit import words
from tests.runtime.test_artifacts import resealed
from vyre_mlir import lang as vl
from vyre_mlir.driver.loading import kernel_from_bytes

Words = vl.Array[vl.u32]


@vy.kernel
def show(x: Words, tag: vl.i32):
    i = vl.global_id()
    print(f"{tag} {i}")
    x[i] += 1
    print(x[i] / 2)


def lines(tag, values):
    return "".join(f"{tag} {i}\n{value / 2}\n" for i, value in enumerate(values))


def test_calls_repeats_and_saved_kernels_print_in_thread_order(device, capsys):
    x = vy.Array(words(300), device)
    saved = kernel_from_bytes(show.compile(device).to_bytes())
    for count, tag in enumerate((-1, -1, 2), 1):
        show(x, tag)
        assert capsys.readouterr().out == lines(tag, range(count, 300 + count))
    saved.run(show.inputs(words(2), 5))
    assert capsys.readouterr().out == lines(5, [1, 2])


def test_the_output_comes_before_the_fault(device, capsys):
    with pytest.raises(vy.KernelFault, match="index 1"):
        show(vy.Array(words(1), device), 3, threads=2)
    assert capsys.readouterr().out.startswith("3 0\n0.5\n3 1\n")


@pytest.mark.parametrize("threads", [2000, 200_000], ids=["recorded", "past the log"])
def test_the_output_is_bounded(device, threads, capsys):
    show(words(threads), 0, device=device)
    *shown, last = capsys.readouterr().out.splitlines()
    assert (len(shown), last) == (1000, f"... and {2 * threads - 1000:,} more prints")


def test_a_graph_prints_in_launch_order(device, capsys):
    graph = vy.Graph()
    x = graph.array("x", 2, np.uint32)
    for tag in range(3):
        graph.launch(show, x, tag)
    compiled, data = graph.compile(device), vy.Array(words(2), device)
    assert compiled.remarks == ("show and show stay apart: show prints",)
    for start in (1, 4):
        compiled.run(x=data)
        expected = (lines(tag, [start + tag, start + tag + 1]) for tag in range(3))
        assert capsys.readouterr().out == "".join(expected)


def test_a_benchmark_prints_once(capsys):
    show.benchmark(words(2), 0, device="cpu")
    assert capsys.readouterr().out == lines(0, [1, 2])


@pytest.mark.parametrize(
    "damage, reason",
    [
        (lambda plan: plan["prints"][0].update(template="{"), "unmatched brace"),
        (lambda plan: plan["prints"][0].update(template="{0.real} {}"), "a name"),
        (lambda plan: plan["prints"][0].update(template="{:9999999999} {}"), "too wide"),
        (lambda plan: plan["prints"][1].update(template="{:x}"), "not a format"),
        (lambda plan: plan["faults"][0]["cause"].update(kinds="uq"), "unknown kind 'q'"),
        (lambda plan: plan["faults"][-1]["cause"].update(kinds="u"), "2 fields for 1"),
        (lambda plan: plan.update(prints=[]), "nothing to print"),
    ],
)
def test_a_plan_with_a_bad_message_is_refused(damage, reason):
    data = resealed(show.compile("cpu").to_bytes(), lambda records, _: damage(records[1]["plan"]))
    with pytest.raises(vy.InputError, match=f"not a usable kernel: .*{reason}"):
        kernel_from_bytes(data)


@pytest.mark.parametrize("name, kept", [("print", 1), ("fault", 0)])
def test_a_record_that_the_plan_lacks_is_our_error(name, kept):
    def damage(records, _):
        del records[1]["plan"][f"{name}s"][kept:]

    kernel = kernel_from_bytes(resealed(show.compile("cpu").to_bytes(), damage))
    with pytest.raises(vy.KernelFault, match=f"has no {name} "):
        kernel.run(show.inputs(words(1), 0, threads=2))
