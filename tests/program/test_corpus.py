"""Every field that upstream recorded about a program, against what we compute."""

import base64
import dataclasses

import pytest

from vyre_mlir import wire
from vyre_mlir.errors import ValidationError, WireError
from vyre_mlir.program import (
    Bindings,
    InlineError,
    Program,
    Registry,
    Signature,
    duplicate_self_exclusive_regions,
    inline_calls,
    prepare,
    tolerance,
    validate,
)
from vyre_mlir.tools.corpus import buffers

pytestmark = pytest.mark.corpus
FILES = ["catalog", "semantics", "structure", "wire_v4", "scale"]
every_file = pytest.mark.parametrize("name", FILES)


@pytest.fixture(
    scope="module",
    params=[pytest.param(23, id="sample"), pytest.param(1, id="whole", marks=pytest.mark.long)],
)
def decoded(request, corpus):
    """By file: the records that upstream could decode, or a sample of them, with their programs."""

    def chosen(name):
        records = [record for record in corpus(name) if record["decode_ok"]]
        # The few records with these fields are needed in any sample.
        rare = ("inline_error", "text")
        needed = {next((r["id"] for r in records if field in r), None) for field in rare}
        return [r for n, r in enumerate(records) if n % request.param == 0 or r["id"] in needed]

    return {name: [(r, program_of(r)) for r in chosen(name)] for name in FILES}


def program_of(record):
    return Program.from_wire(base64.b64decode(record["wire"]))


@pytest.fixture(scope="module")
def registry(corpus):
    registry = Registry()
    for record in corpus("catalog"):
        signature = record["signature"] and Signature(**record["signature"])
        program = program_of(record)
        registry.register(record["id"], program, signature=signature, tolerance=record["tolerance"])
    return registry


def text(data):
    return base64.b64encode(data).decode()


def codes(issues):
    return [issue.code for issue in issues]


def assert_matches(records, compute):
    """`compute` gives fields of a record; those that upstream recorded must be equal."""
    wrong, compared = {}, 0
    for record, program in records:
        for field, ours in compute(record, program).items():
            if field in record:
                compared += 1
                if record[field] != ours:
                    wrong[record["id"], field] = (ours, record[field])
    assert not wrong
    assert compared >= len(records) > 0


@every_file
def test_bytes_and_hashes_are_upstreams(decoded, name):
    def compute(record, program):
        return {
            "reencoded_wire" if "reencoded_wire" in record else "wire": text(program.to_wire()),
            "canonical_wire": text(program.canonical_wire_bytes()),
            "canonical_wire_hash": program.canonical_wire_hash().hex(),
            "fingerprint": program.fingerprint().hex(),
            "content_hash": program.content_hash().hex(),
            "vsa_fingerprint": program.vsa_fingerprint(),
        }

    assert_matches(decoded[name], compute)


@every_file
def test_the_canonical_form_as_a_program_has_upstreams_bytes(decoded, name):
    def compute(_, program):
        return {
            "canonical_wire": text(
                wire.writer.assemble(program.canonicalized().parts(), canonical=False)
            )
        }

    assert_matches(decoded[name], compute)


@every_file
def test_queries_and_statistics_are_upstreams(decoded, name):
    def spelling(value):
        return value.name.title().replace("_", "")

    def compute(record, program):
        summaries = [
            theirs | {
                "name": buffer.name, "binding": buffer.binding, "count": buffer.count,
                "access": spelling(buffer.access), "kind": spelling(buffer.kind),
                "is_output": buffer.is_output, "pipeline_live_out": buffer.pipeline_live_out,
                "output_byte_range": buffer.output_byte_range and list(buffer.output_byte_range),
                "ref_input": buffer.is_supplied(),
                # Upstream also counts workgroup memory marked as an output, which no run returns.
                "ref_output": buffer.is_returned() or buffer.is_backend_allocated_output(),
                "static_byte_len": buffer.static_byte_len(),
            }
            for buffer, theirs in zip(program.buffers(), record["buffers"], strict=True)
        ]  # fmt: skip
        return {
            "buffers": summaries,
            "workgroup_size": list(program.workgroup_size()),
            "stats": dataclasses.asdict(program.stats()),
            "peak_intensity": spelling(program.peak_intensity()),
            "estimate_peak_vram_bytes": program.estimate_peak_vram_bytes(),
            "output_buffer_indices": program.output_buffer_indices(),
            "has_indirect_dispatch": program.has_indirect_dispatch(),
            "is_top_level_region_wrapped": program.is_top_level_region_wrapped(),
            "top_level_region_violation": program.top_level_region_violation() is not None,
            "is_explicit_noop": program.is_explicit_noop(),
            "duplicate_self_exclusive_regions": duplicate_self_exclusive_regions(program.entry()),
            "f32_ulp_tolerance": tolerance(program),
        }

    assert_matches(decoded[name], compute)


def test_registered_tolerances_give_upstreams_effective_ones(decoded, registry):
    def compute(record, program):
        return {"effective_tolerance": tolerance(program.with_entry_op_id(record["id"]), registry)}

    assert_matches(decoded["catalog"], compute)


@every_file
def test_the_validator_gives_upstreams_codes_in_order(decoded, registry, name):
    def compute(_, program):
        default = validate(program, registry=registry)
        reference = default
        if program.stats().subgroup_ops():
            reference = validate(program, registry=registry, supports_subgroup_ops=True)
        return {
            "validation": codes(default.errors),
            "validation_reference": codes(reference.errors),
            "validation_warnings": codes(reference.warnings),
        }

    assert_matches(decoded[name], compute)


def test_inlining_gives_upstreams_bytes_or_fails_as_it_does(decoded, registry):
    def compute(record, program):
        try:
            inlined = inline_calls(program, registry, complete=False)
        except InlineError:
            return {"wire_inlined": None, "failed": True}
        data = wire.writer.assemble(inlined.parts(), canonical=False)
        return {"wire_inlined": text(data), "failed": False}

    assert_matches(
        [
            (record | {"failed": "inline_error" in record}, program)
            for name in FILES
            for record, program in decoded[name]
            if "wire_inlined" in record or "inline_error" in record
        ],
        compute,
    )


def test_text_is_upstreams_and_reads_back(decoded):
    records = [pair for pair in decoded["structure"] if "text" in pair[0]]
    assert_matches(records, lambda _, program: {"text": program.to_text()})
    for record, program in records:
        assert Program.from_text(record["text"]).parts() == program.parts()


def test_what_upstream_refuses_is_a_wire_error_with_an_offset(corpus):
    refused = [record for name in FILES for record in corpus(name) if not record["decode_ok"]]
    assert refused
    for record in refused:
        data = base64.b64decode(record["wire"])
        with pytest.raises(WireError, match=r"at byte \d+.*Fix:") as caught:
            Program.from_wire(data)
        assert 0 <= caught.value.offset <= len(data)
        other_version = not record["decode_error"].startswith("Wire-format validation failed")
        assert (caught.value.kind == "VersionMismatch") == other_version, record["id"]


@pytest.mark.parametrize("name", ["catalog", "semantics"])
def test_every_case_that_upstream_ran_binds_to_its_grid(decoded, registry, name):
    ran = 0
    for record, program in decoded[name]:
        cases = [case for case in record["cases"] if "outputs" in case]
        bindings = cases and Bindings.of(prepare(program, registry))
        for case in cases:
            explicit = case["grid"] if case["grid_explicit"] else None
            _, sizes, grid = bindings.bind(buffers(case["inputs"]), explicit)
            assert bindings.indirect or grid == tuple(case["grid"]), record["id"]
            assert (
                {buffer.name for buffer in bindings.returned} == set(case["outputs"]) <= set(sizes)
            )
            ran += 1
    assert ran


def test_what_upstreams_validator_kept_from_running_does_not_prepare(decoded, registry):
    refused = 0
    for record, program in decoded["semantics"]:
        errors = [case.get("error", "") for case in record["cases"]]
        weak = "Atomic.CompareExchangeWeak" in record["features"]
        if (
            any(
                "IR validation" in error or "lowering:" in error or "single-rank" in error
                for error in errors
            )
            and not weak
        ):
            with pytest.raises(ValidationError, match="Fix:"):
                prepare(program, registry)
            refused += 1
    assert refused
