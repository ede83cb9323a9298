"""`vyre-mlir run`, `bench` and `info` on a graph, whose data goes by the names of its values."""

from argparse import Namespace
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from vyre_mlir.containers.dataflow import Value
from vyre_mlir.driver.loading import SAVED_GRAPH_MAGIC
from vyre_mlir.errors import InputError
from vyre_mlir.graph import shapes
from vyre_mlir.graph.imported import ImportedGraph
from vyre_mlir.graph.loading import import_graph, is_importable, saved_graph
from vyre_mlir.graph.replay import CompiledGraph
from vyre_mlir.graph.script import ELEMENTS, GraphArray, read_graph
from vyre_mlir.program import Program, Registry
from vyre_mlir.tools.data import destinations, read_named, write_outputs
from vyre_mlir.tools.printing import print_json, print_rows, print_zeros, results, shown
from vyre_mlir.tools.sources import Source, registry_of, require_no_compiling_flags, validation_of


def holds_graph(source: Source) -> bool:
    return source.data.startswith(SAVED_GRAPH_MAGIC) or is_importable(source.data)


def _opened(source: Source, options: Namespace) -> CompiledGraph | ImportedGraph:
    if options.grid:
        raise InputError(f"{source.name} is a graph, whose grids are fixed", fix="leave out --grid")
    if source.data.startswith(SAVED_GRAPH_MAGIC):
        require_no_compiling_flags(source, options)
        return saved_graph(source.data, options.device, source.name)
    return import_graph(
        source.data,
        options.device,
        function=options.function,
        file=source.name,
        symbols=dict(options.symbol),
        registry=registry_of(options),
        fast_math=options.fast_math,
        optimize=not options.no_optimize,
        cache=not options.no_cache,
    )


def _as_values(arrays: Iterable[GraphArray]) -> dict[str, Value]:
    named = (array for array in arrays if array.name is not None)
    return {str(it.name): Value(str(it.name), ELEMENTS[it.type], it.shape) for it in named}


def _read(values: Mapping[str, Value], options: Namespace) -> dict[str, Any]:
    return read_named(options.input, {name: shapes.dtype_of(it) for name, it in values.items()})


def _saved_arrays(graph: CompiledGraph, options: Namespace) -> dict[str, Any]:
    """A saved graph does not tell results from inputs, so any that it writes may be left out."""
    values = _as_values(graph.arrays)
    arrays = _read(values, options)
    for name in arrays.keys() & values:
        data = shapes.as_data(values[name], arrays[name])
        shapes.check_shape(values[name], data, {})
        arrays[name] = np.array(data).reshape(shapes.array_shape(values[name], {}))
    written = _as_values(array for array, is_written in graph.arrays.items() if is_written)
    return {name: shapes.zeros(value, {}) for name, value in written.items()} | arrays


def run(source: Source, options: Namespace) -> None:
    graph = _opened(source, options)
    if isinstance(graph, ImportedGraph):
        places = destinations(options.output, list(graph.results))
        outputs = graph.run(**_read(graph.inputs, options))
    else:
        names = [str(array.name) for array, is_written in graph.arrays.items() if is_written]
        places, arrays = destinations(options.output, names), _saved_arrays(graph, options)
        graph.run(**arrays)
        outputs = {name: arrays[name] for name in names}
    write_outputs(places, outputs)
    (print_json if options.json else print)(results(graph.device, outputs, options.json))


def bench(source: Source, options: Namespace) -> None:
    if options.tune:
        raise InputError(f"{source.name} is a graph, which cannot be tuned", fix="leave out --tune")
    graph = _opened(source, options)
    values = graph.inputs if isinstance(graph, ImportedGraph) else _as_values(graph.arrays)
    arrays = (
        _saved_arrays(graph, options)
        if isinstance(graph, CompiledGraph)
        else _read(values, options)
    )
    fixed = (it for it in values.values() if not any(isinstance(n, str) for n in it.shape))
    zeros = {it.name: shapes.zeros(it, {}) for it in fixed if it.name not in arrays}
    result = graph.benchmark(**arrays, **zeros)
    if options.json:
        print_json(result.to_dict() | {"zeros": list(zeros)})
    else:
        print(result)
        print_zeros(zeros)


def _node_facts(name: str, program: Program, registry: Registry | None) -> dict[str, Any]:
    errors = [str(issue) for issue in validation_of(program, registry).errors]
    return {"name": name, "fingerprint": program.fingerprint().hex(), "errors": errors}


def describe(source: Source, options: Namespace) -> None:
    """This needs no device, and runs none of the code in the file."""
    if source.data.startswith(SAVED_GRAPH_MAGIC):
        script, _ = read_graph(*source)
        groups, nodes = {"array": _as_values(script.slots)}, []
        more: dict[str, Any] = {"launches": len(script.steps), "remarks": script.remarks}
    else:
        graph = import_graph(source.data, function=options.function, file=source.name)
        groups, registry = {"input": graph.inputs, "result": graph.results}, registry_of(options)
        nodes = [_node_facts(name, program, registry) for name, program in graph.programs.items()]
        more = {"symbols": graph.symbols, "successors": graph.successors, "nodes": nodes}
    if options.json:
        listed = {
            f"{role}s": [
                {"name": name, "element": it.type_name, "shape": it.shape}
                for name, it in values.items()
            ]
            for role, values in groups.items()
        }
        print_json(listed | more)
        return
    for role, values in groups.items():
        print_rows((role, f"{shown(name)}: {value}") for name, value in values.items())
    successors = more.get("successors", {}).items()
    print_rows(("state", f"{shown(old)} becomes {shown(new)}") for old, new in successors)
    for node in nodes:
        name = node["name"] if node["name"].isprintable() else repr(node["name"])
        print_rows([("node", name), *(("error", error) for error in node["errors"])])
    print_rows(("remark", remark) for remark in more.get("remarks", ()))
