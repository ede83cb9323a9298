"""A NamedTuple or a dataclass is a struct: a value, a parameter or an array's element."""

import dataclasses
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pytest

import vyre_mlir as vy
from vyre_mlir import lang as vl


class Tag(NamedTuple):
    alive: bool
    level: vl.i16 = -1


@dataclass
class Particle:
    tag: Tag
    position: vl.vec2
    energy: vl.f64 = 0.0
    heat: vl.f16 = 0.0
    velocity: vl.vec2 = field(default_factory=vl.vec2)

    @property
    def speed(self):
        return vl.norm(self.velocity)


@dataclass(frozen=True)
class Settings:
    dt: float
    wind: vl.vec2
    floor: Tag


def advanced(p, settings):
    if not p.tag.alive:
        return Particle(settings.floor, -p.position)
    tag = p.tag._replace(level=p.tag.level - 300)
    return dataclasses.replace(p, tag=tag, energy=p.energy + p.speed * settings.dt)


@vy.kernel(workgroup=8)
def step(particles: vl.Array[Particle], settings: Settings):
    i = vl.global_id()
    particles[i] = advanced(particles[i], settings)
    p = particles[i]
    for _ in range(2):
        p.position += settings.wind
        p.velocity.y -= 1
    particles[i] = p
    particles[i].heat += 0.5
    particles[i].tag.level += 1


def reordered_with_a_stranger(dtype):
    return np.dtype([("other", "u1"), *((name, dtype[name]) for name in reversed(dtype.names))])


@pytest.mark.parametrize(
    "dtype", [vl.dtype(Particle), reordered_with_a_stranger(vl.dtype(Particle, align=False))]
)
def test_a_struct_lies_wherever_its_dtype_puts_the_fields(launch, dtype):
    particles = np.frombuffer(bytes([7]) * 11 * dtype.itemsize, dtype).copy()
    alive = particles["tag"]["alive"] = np.arange(11) % 3 > 0
    particles["tag"]["level"], particles["energy"], particles["heat"] = 5, 1e-9, 1.5
    particles["position"], particles["velocity"] = np.arange(22).reshape(11, 2), (3, 4)
    expected = particles.copy()
    expected["tag"] = [(True, -294) if each else (False, 10) for each in alive]
    expected["position"] = expected["position"] * np.where(alive, 1, -1)[:, None] + (2, 4)
    expected["energy"] = np.where(alive, 1e-9 + 1.25, 0)
    expected["heat"] = np.where(alive, 2, 0.5)
    expected["velocity"] = np.where(alive[:, None], (3, 2), (0, -2))
    launch(step, particles, Settings(0.25, vl.vec2(1, 2), Tag(False, 9)))
    np.testing.assert_array_equal(particles, expected)


class Cell(NamedTuple):
    mass: float
    count: int
    momentum: vl.vec2


@vy.kernel(workgroup=16)
def gather(keys: vl.Array[vl.i32], cells: vl.Array[Cell]):
    i = vl.global_id()
    cells[keys[i]].mass += 0.5
    cells[keys[i]].count -= 2
    cells[keys[i]].momentum += vl.vec2(i, 1)


def test_threads_may_update_the_fields_of_one_element(launch):
    keys, cells = np.arange(40, dtype=np.int32) % 2, np.zeros(2, vl.dtype(Cell))
    launch(gather, keys, cells)
    assert cells[["mass", "count"]].tolist() == [(10, -40), (10, -40)]
    assert cells["momentum"].tolist() == [[380, 20], [400, 20]]


@vy.kernel
def brake(cells: vl.Array[Cell], turns: vl.Array[vl.mat3[vl.f64]]):
    i = vl.global_id()
    if cells[i].mass > 0:
        cells[i].momentum = cells[i].momentum.yx / 2
    cells[i].count += 1
    turns[i] = turns[i].T


def test_whole_vectors_of_threads_leave_the_other_fields_alone(launch):
    random, cells = np.random.default_rng(0), np.zeros(2500, vl.dtype(Cell))
    cells["mass"], cells["momentum"] = random.normal(size=2500), random.normal(size=(2500, 2))
    turns, expected = random.normal(size=(2500, 3, 3)), cells.copy()
    moving, turned = cells["mass"] > 0, turns.transpose(0, 2, 1).copy()
    expected["momentum"][moving], expected["count"] = cells["momentum"][moving, ::-1] / 2, 1
    launch(brake, cells, turns)
    np.testing.assert_array_equal(cells, expected)
    np.testing.assert_array_equal(turns, turned)


def test_a_field_is_read_and_written_alone():
    @vy.kernel(workgroup=4)
    def pass_on(tags: vl.Array[Tag], cells: vl.Array[Cell]):
        i = vl.global_id()
        tags[i].alive = tags[3 - i].level > 0
        neighbour = cells[3 - i]
        cells[i].momentum.x = neighbour.mass + cells[3 - i].momentum[1]

    tags, cells = np.zeros(4, vl.dtype(Tag, align=False)), np.zeros(4, vl.dtype(Cell))
    assert not pass_on.find_races(tags, cells)


def test_structs_go_through_device_arrays_graphs_and_any_view():
    keys = np.int32([0, 1, 1])
    cells = vy.Array.zeros(2, vl.dtype(Cell), "cpu")
    on_device = vy.Array(keys, "cpu")
    for _ in range(2):
        gather(on_device, cells)
    graph = vy.Graph()
    graph.launch(gather, graph.array("keys", 3, np.int32), graph.array("cells", 2, cells.dtype))
    graph.compile("cpu").run(keys=keys, cells=cells)
    assert cells.numpy()["count"].tolist() == [-6, -12]

    swapped = np.ones(4, vl.dtype(Cell).newbyteorder())
    gather(keys, swapped[::-2], device="cpu")
    gather.interpret(keys, swapped[:2])
    assert swapped["mass"].tolist() == [1.5, 3, 1, 1.5]


@vy.kernel
def push(cells: vl.Array[Cell], pulls: vl.Array[vl.vec2]):
    i = vl.global_id()
    cells[i].momentum += pulls[i]


@vy.kernel
def pull(cells: vl.Array[Cell], pulls: vl.Array[vl.vec2], reverse: vl.Const = False):
    i = vl.global_id()
    pulls[i] = cells[len(cells) - 1 - i if reverse else i].momentum * 2


@vy.kernel
def halve(numbers: vl.Array[vl.f32]):
    numbers[vl.global_id()] /= 2


def test_launches_fuse_only_if_each_thread_keeps_to_its_own_vector_or_struct():
    graph, dtype = vy.Graph(), vl.dtype(Cell)
    cells, pulls = graph.array("cells", 300, dtype), graph.array("pulls", 300, vl.vec2)
    graph.launch(push, cells, pulls)
    graph.launch(pull, cells, pulls)
    graph.launch(push, cells, pulls)
    graph.launch(pull, cells, pulls, True)
    graph.launch(halve, pulls, threads=300)
    compiled = graph.compile("cpu")
    assert compiled.launches == 3
    start = np.arange(600, dtype=np.float32).reshape(300, 2)
    compiled.run(cells=np.zeros(300, dtype), pulls=(result := start.copy()))
    assert result.tolist() == (start[::-1] * np.repeat([[3], [6]], 150, 0)).tolist()


def test_a_structured_dtype_needs_no_class():
    @vy.kernel
    def swap(points: vl.Array):
        i = vl.global_id()
        point = points[i]
        point["y"], point.x = point.x, point["y"]
        points[i] = point
        points[i]["colour"] //= 2

    points = np.array([(1, 2, (10, 20, 30))], [("x", "f4"), ("y", "f8"), ("colour", "u1", 3)])
    swap.interpret(points)
    assert points[["x", "y"]].tolist() == [(2, 1)] and points["colour"].tolist() == [[5, 10, 15]]


@dataclass(frozen=True)
class Dual:
    value: float
    slope: float = 0.0

    def __add__(self, other):
        return Dual(self.value + other.value, self.slope + other.slope)

    def __mul__(self, other):
        return Dual(self.value * other.value, self.slope * other.value + self.value * other.slope)

    def __rmul__(self, factor):
        return Dual(factor) * self

    def __neg__(self):
        return -1 * self


ONE, TERMS = Dual(1.0), (Dual(2.0), Dual(-3.0, 1.0))


def polynomial(x, count):
    total = ONE
    for k in range(count):
        total += -(total * x) + TERMS[k % 2]
    return total if count else TERMS[0]


def test_a_struct_has_its_operators_and_may_start_as_a_constant(capsys):
    @vy.kernel
    def evaluate(x: Dual, out: vl.Array[Dual]):
        stack = vl.local(2, Dual)
        stack[1] = polynomial(x, vl.global_id())
        out[vl.global_id()] = stack[1]
        if vl.global_id() == 1:
            print(stack[1], Tag(x.value > 0), vl.mat2(x.value))

    out = np.zeros(4, vl.dtype(Dual))
    evaluate.interpret(Dual(0.5, 1), out)
    assert out.tolist() == [dataclasses.astuple(polynomial(Dual(0.5, 1), n)) for n in range(4)]
    assert capsys.readouterr().out == f"{Dual(2.5, -1.0)} {Tag(True)} {vl.mat2(0.5)}\n"


@pytest.mark.parametrize(
    ("dtype", "cause"),
    [
        (np.float32, "`Cell.mass` is vl.f32, but the array's dtype has no field `mass`"),
        ([("mass", "f8")], "`Cell.mass` is vl.f32, but the array's dtype has float64 there"),
        ([("mass", "f4"), ("count", "i4"), ("momentum", "f4", 3)], "`Cell.momentum` is vl.vec2"),
    ],
)
def test_an_array_that_lacks_a_field_is_refused(dtype, cause):
    with pytest.raises(vy.InputError, match=f"`cells` does not fit: {cause}"):
        gather.interpret(np.int32([0]), np.zeros(1, dtype))


def test_an_argument_that_lacks_a_field_is_refused():
    particles = np.zeros(1, vl.dtype(Particle))
    with pytest.raises(vy.InputError, match="`settings` is a Settings, but is given Tag"):
        step.interpret(particles, Tag(True))
    with pytest.raises(vy.InputError, match=r"`settings.floor.level` is a scalar i16"):
        step.interpret(particles, Settings(1, (0, 0), Tag(True, 2**20)))
