"""Makes a failing case smaller, one cut at a time, for as long as it still fails."""

import ast
import re
from dataclasses import replace

from tests.python_kernels.module import WIDENING


def shrink(case, still_fails, attempts):
    """Tries at most `attempts` smaller cases, and returns the last for which `still_fails`."""
    explicit = replace(case, passes_threads=True)
    if not still_fails(explicit):
        return case  # Any cut could change what the default launch should be.
    case, one_thread = explicit, replace(explicit, threads=(1,) * len(case.threads))
    if still_fails(one_thread):
        case = one_thread
    number, has_shrunk = 0, False
    while attempts:
        smaller = _cut(case, number)
        if smaller is None:
            if not has_shrunk:
                break
            number, has_shrunk = 0, False
            continue
        attempts -= 1
        keeps_width = smaller.source.count(WIDENING) == case.source.count(WIDENING)
        if len(smaller.source) < len(case.source) and keeps_width and still_fails(smaller):
            case, has_shrunk = smaller, True
        else:
            number += 1
    return case


def _cut(case, number):
    """The case with its `number`th possible cut, or None if it has fewer."""
    tree = ast.parse(case.source)
    cuts = [*_statement_cuts(tree), *_expression_cuts(tree)]
    if number >= len(cuts):
        return None
    owner, field, value = cuts[number]
    setattr(owner, field, value)
    _drop_unused(tree)
    used = [each.arg for each in tree.body[-1].args.args]
    arguments = {name: case.arguments[name] for name in used}
    return replace(case, source=ast.unparse(tree) + "\n", arguments=arguments)


def _in_bodies(tree):
    """The nodes of the functions, the kernel's first, without their decorators and parameters."""
    for definition in reversed(tree.body):
        if isinstance(definition, ast.FunctionDef):
            yield definition
            for statement in definition.body:
                yield from ast.walk(statement)


def _statement_cuts(tree):
    """Drops a statement, or puts one of its blocks in its place."""
    for node in _in_bodies(tree):
        for field in ("body", "orelse") if isinstance(node, ast.stmt) else ():
            block = getattr(node, field, [])
            for at, statement in reversed(list(enumerate(block))):
                inner = [getattr(statement, name, []) for name in ("body", "orelse")]
                for kept in [[], *filter(None, inner)]:
                    yield node, field, [*block[:at], *kept, *block[at + 1 :]] or [ast.Pass()]


def _expression_cuts(tree):
    """Puts one of an expression's operands, or the constant 1, in its place."""
    for node in _in_bodies(tree):
        if isinstance(node, ast.FunctionDef | ast.JoinedStr) or _is_store(node):
            continue
        for field, held in ast.iter_fields(node):
            for at, child in enumerate(held if isinstance(held, list) else [held]):
                for simpler in _simpler(child) if field not in ("func", "iter") else ():
                    is_list = isinstance(held, list)
                    cut = [*held[:at], simpler, *held[at + 1 :]] if is_list else simpler
                    yield node, field, cut


def _is_store(node):
    return isinstance(getattr(node, "ctx", None), ast.Store)


def _simpler(node):
    match node:
        case ast.Call(args=operands) | ast.BoolOp(values=operands):
            return [*operands, ast.Constant(1)]
        case ast.BinOp() | ast.UnaryOp() | ast.IfExp() | ast.Compare():
            operands = [each for each in ast.iter_child_nodes(node) if isinstance(each, ast.expr)]
            return [*operands, ast.Constant(1)]
        case ast.Subscript(ctx=ast.Load()):
            return [ast.Constant(1)]
    return []


def _drop_unused(tree):
    """Drops the definitions and the parameters that the kernel no longer needs."""
    *others, kernel = tree.body
    kernel.args.args = [each for each in kernel.args.args if each.arg in _words(*kernel.body)]
    words, kept = _words(kernel), []
    for node in reversed(others):
        is_import = isinstance(node, ast.Import | ast.ImportFrom)
        if is_import or (getattr(node, "name", None) or node.targets[0].id) in words:
            words |= _words(node)
            kept.insert(0, node)
    tree.body = [*kept, kernel]


def _words(*nodes):
    return set(re.findall(r"\w+", "\n".join(map(ast.unparse, nodes))))
