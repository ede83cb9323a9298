"""Templates built on dot products, in which many invocations load the same data."""

from collections.abc import Callable

from vyre_mlir import ir
from vyre_mlir.ir import DataType, Expr, Node
from vyre_mlir.reference.generate.draft import Draft
from vyre_mlir.reference.generate.terms import F32, I32, U32


class _Product:
    """The matrices of `out = left × right`, and the semiring that it is taken over."""

    def __init__(self, draft: Draft) -> None:
        self.rows, self.columns, self.depth = (draft.size(most) for most in (64, 128, 80))
        self.type = draft.one_of(U32, U32, I32, F32, F32)
        self.zero = Expr.cast(self.type, 0)
        self._left = self._matrix(draft, self.type, self.rows * self.depth)
        self._right = self._matrix(draft, self.type, self.depth * self.columns)
        self._is_transposed = draft.chance(0.25)
        self.out = draft.output(self.type, self.rows * self.columns)
        steps: list[Callable[[Expr, Expr, Expr], Expr]] = [lambda total, a, b: total + a * b] * 4
        steps += [lambda total, a, b: total.max(a + b), lambda total, a, b: a * b - total]
        if self.type == F32:
            steps.append(lambda total, a, b: Expr.fma(a, b, total))
        self.step = draft.one_of(*steps)

    @staticmethod
    def _matrix(draft: Draft, type: DataType, count: int) -> str:
        count -= draft.chance(0.1)
        return draft.input(type, draft.reals(count) if type == F32 else draft.noise(count))

    def left(self, row: Expr, k: Expr) -> Expr:
        return Expr.load(self._left, row * self.depth + k)

    def right(self, k: Expr, column: Expr) -> Expr:
        index = column * self.depth + k if self._is_transposed else k * self.columns + column
        return Expr.load(self._right, index)

    def holds(self, row: Expr, column: Expr) -> Expr:
        return row.lt(self.rows).and_(column.lt(self.columns))


def matmul(draft: Draft) -> list[Node]:
    """One invocation for each element of the product, on a grid of one or two dimensions."""
    product, k = _Product(draft), ir.Var("k")
    body: list[Node] = []
    is_flat = draft.chance(0.75)
    if is_flat:
        draft.line()
        draft.cover(product.rows * product.columns)
        row = draft.let(body, "row", Expr.gid_x() // product.columns)
        column = draft.let(body, "column", Expr.gid_x() % product.columns)
    else:
        across, down, _ = draft.workgroup_size = draft.one_of((16, 16, 1), (8, 4, 1), (5, 3, 1))
        draft.grid = (-(-product.columns // across), -(-product.rows // down), 1)
        row, column = draft.let(body, "row", Expr.gid_y()), draft.let(body, "column", Expr.gid_x())
    index = Expr.gid_x() if is_flat else row * product.columns + column
    work: list[Node] = []
    total = draft.let(
        work, "total", draft.one_of(*[product.zero] * 3, Expr.load(product.out, index))
    )
    step = Node.assign(
        total.name, product.step(total, product.left(row, k), product.right(k, column))
    )
    end = draft.one_of(*[Expr.u32(product.depth)] * 5, (column + 1).min(product.depth))
    work += [Node.loop_for("k", 0, end, [step]), Node.store(product.out, index, total)]
    if not is_flat:
        return [*body, Node.if_then(product.holds(row, column), work)]
    return body + draft.guard(
        index, draft.length(product.out, product.rows * product.columns), work
    )


def tiled_matmul(draft: Draft) -> list[Node]:
    """Each workgroup computes a square of the product, from tiles in workgroup memory."""
    product, side = _Product(draft), draft.one_of(3, 4, 8, 16, 16)
    draft.line(side * side)
    across = -(-product.columns // side)
    if product.rows % side or product.columns % side or draft.chance(0.3):
        draft.grid = (across * -(-product.rows // side), 1, 1)
    left, right = (draft.shared(product.type, side * side) for _ in range(2))
    local_id, group, tile, k = Expr.local_x(), Expr.workgroup_x(), ir.Var("tile"), ir.Var("k")
    body: list[Node] = []
    y, x = draft.let(body, "y", local_id // side), draft.let(body, "x", local_id % side)
    row = draft.let(body, "row", group // across * side + y)
    column = draft.let(body, "column", group % across * side + x)
    total = draft.let(body, "total", product.zero)
    steps: list[Node] = []
    for shared, depth, is_inside, value in (
        (left, tile * side + x, row.lt(product.rows), product.left(row, tile * side + x)),
        (
            right,
            tile * side + y,
            column.lt(product.columns),
            product.right(tile * side + y, column),
        ),
    ):
        if draft.chance(0.8):  # Otherwise a partial tile keeps part of the previous one.
            steps.append(Node.store(shared, local_id, product.zero))
        steps.append(
            Node.if_then(
                is_inside.and_(depth.lt(product.depth)), [Node.store(shared, local_id, value)]
            )
        )
    factors = Expr.load(left, y * side + k), Expr.load(right, k * side + x)
    step: Node = Node.assign(total.name, product.step(total, *factors))
    step = draft.one_of(step, Node.if_then(product.holds(row, column), [step]))
    steps += [Node.barrier(), Node.loop_for("k", 0, side, [step]), Node.barrier()]
    store = Node.store(product.out, row * product.columns + column, total)
    tiles = Node.loop_for("tile", 0, -(-product.depth // side), steps)
    return [*body, tiles, Node.if_then(product.holds(row, column), [store])]


def attention(draft: Draft) -> list[Node]:
    """One invocation sums a row's weights, and then a few others each take a weighted mean."""
    width = draft.line(8, 32, 64, 256)
    rows, depth = draft.size(20), draft.size(min(width, 32))
    draft.grid = (rows + draft.one_of(0, 0, 3), 1, 1)
    queries, keys = (draft.input(F32, draft.reals(rows * depth, -1, 1)) for _ in range(2))
    # With positive values nothing cancels, so the error of the exponentials cannot grow.
    values = draft.input(F32, draft.reals(rows * depth, 0.5, 2))
    out, shared = draft.output(F32, rows * depth), draft.shared(F32, draft.one_of(1, width))
    local_id, row, j, k = Expr.local_x(), Expr.workgroup_x(), ir.Var("j"), ir.Var("k")
    end = draft.one_of(Expr.u32(rows), Expr.u32(rows), row + 1)
    weigh = draft.one_of(Expr.exp, Expr.exp, Expr.abs)

    def weighted(work: list[Node], factor: Expr) -> Expr:
        total, steps = draft.let(work, "total", 0.0), list[Node]()
        dot = draft.let(steps, "dot", 0.0)
        term = Expr.load(queries, row * depth + k) * Expr.load(keys, j * depth + k)
        steps.append(Node.loop_for("k", 0, depth, [Node.assign(dot.name, dot + term)]))
        steps.append(Node.assign(total.name, total + weigh(dot * 0.125) * factor))
        work.append(Node.loop_for("j", 0, end, steps))
        return total

    first: list[Node] = []
    second: list[Node] = []
    first.append(Node.store(shared, 0, weighted(first, Expr.f32(1))))
    mean = weighted(second, Expr.load(values, j * depth + local_id)) / Expr.load(shared, 0)
    second.append(Node.store(out, row * depth + local_id, mean))
    body = [
        Node.if_then(local_id.eq(0), first),
        Node.barrier(),
        Node.if_then(local_id.lt(depth), second),
    ]
    return [Node.if_then(row.lt(rows), body)]
