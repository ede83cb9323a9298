"""The adjoints of upstream's programs, against central differences of the same on doubles."""

from dataclasses import replace

import numpy as np
import pytest

import vyre_mlir as vy
from tests.autodiff.kit import TUNINGS, machine_for, pull_back
from vyre_mlir import DataType, Program, ir
from vyre_mlir.program import Registry, prepare
from vyre_mlir.tools.corpus import buffers

F32, F64 = DataType.F32, DataType.F64
NOT_ON_DOUBLES = (ir.SubgroupReduce, ir.SubgroupShuffle)


def on_doubles(program):
    floats = {each.name for each in program.buffers() if each.element == F32}

    def widen(expr):
        match expr:
            case ir.LitF32():
                return ir.wide_literal(F64, expr.value)
            case ir.Load(name, index) if name in floats:
                return ir.wide_load(F64, name, index)
            case ir.Cast(DataType.F32, value):
                return ir.Convert(F64, value)
        return expr

    declared = [replace(it, element=F64) if it.name in floats else it for it in program.buffers()]
    entry = ir.rewrite(program.entry(), expr=widen)
    return Program.from_raw_parts(declared, program.workgroup_size(), entry)


def check(program, case, machine):
    """Returns whether the gradient is other than zero."""
    random = np.random.default_rng(0)
    program = program.with_rewritten_buffers(
        [replace(each, output_byte_range=None) for each in program.buffers()]
    )
    values = buffers(case["inputs"])
    inputs = [name for name in values if program.buffer(name).element == F32]
    values |= {name: 0.2 + random.random(len(values[name]) // 4, np.float32) for name in inputs}
    # Some of these programs have every workgroup do the whole work, in place.
    grid = 1 if vy.find_races(program, values, case["grid"]) else case["grid"]
    assert not vy.find_races(program, values, grid)
    after = vy.interpret(program, values, grid)
    outputs = [name for name in after if program.buffer(name).element == F32]
    cotangents = {name: random.uniform(-1, 1, after[name].shape) for name in outputs}
    found = pull_back(program, values, inputs, cotangents, machine, grid)

    # A subgroup operation takes no doubles. The program that has one is linear in each input.
    is_wide = not any(isinstance(each, NOT_ON_DOUBLES) for each in ir.walk(program.entry()))
    judged, step, dtype = (on_doubles(program), 1e-6, "f8") if is_wide else (program, 0.5, "f4")

    def results(name, change):
        moved = values | {each: values[each].astype(dtype) for each in inputs}
        moved[name] = (moved[name] + change).astype(dtype)
        return vy.interpret(judged, moved, grid)

    for name in inputs:
        direction = random.uniform(-1, 1, len(values[name]))
        ahead, behind = results(name, step * direction), results(name, -step * direction)
        slope = sum(np.vdot(ahead[it] - behind[it], cotangents[it]) for it in outputs) / (2 * step)
        terms = found[name] * direction
        assert abs(terms.sum() - slope) <= 1e-4 * np.linalg.norm(terms) + 1e-6, name
    return any(each.any() for each in found.values())


@pytest.mark.corpus
@pytest.mark.parametrize("tuning", [TUNINGS[0], pytest.param(TUNINGS[2], marks=pytest.mark.long)])
def test_the_adjoint_of_each_float_program_agrees_with_central_differences(corpus, tuning):
    records = [each for each in corpus("catalog") if "Element.F32" in each["features"]]
    registry = Registry.of(Program.from_wire(buffers({"": it["wire"]})[""]) for it in records)
    problems, moving = [], 0
    for record in records:
        program = prepare(Program.from_wire(buffers({"": record["wire"]})[""]), registry)
        try:
            moving += check(program, record["cases"][0], machine_for(tuning=tuning))
        except (AssertionError, vy.VyreError) as error:
            problems.append(f"{record['id']}: {error}"[:400])
    assert not problems, "\n".join(problems)
    assert moving > 0.8 * len(records)
