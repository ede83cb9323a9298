"""The forms for 64-bit numbers, vectors, matrices, structs, random draws and barriers.

They are written as in `grammar.py`. `$anyinteger` and `$anynumber` may have either width, so they
stand only where their values alone matter.
"""

from tests.python_kernels import grammar
from tests.python_kernels.grammar import ANY_SORT, ARITHMETIC, COMPARISONS, TRIGONOMETRY, each

_BITWISE = {
    **each("$same @ $same", "& | ^", 4),
    **each("$same @ $longamount", "<< >>", 4),
    "~$same": 1,
    "$same ** ($signed % 5)": 0.6,
}
_FUNCTIONS = f"{TRIGONOMETRY} asin acos atan sqrt exp exp2 expm1 log log2 log1p"
_CHOICES = {"$same if $condition else $same": 3, "$built": 4}


def _of_floats(number):
    """The forms of a vector whose components are of this sort."""
    return {
        **_CHOICES,
        **each("$same @ $same", "+ - * /", 8),
        **each(f"$same @ {number}", "+ * /", 4),
        **each(f"{number} @ $same", "- *", 2),
        **each("$same @", "*2 -0.1 **2", 1),
        **each("@($same)", "- abs np.floor np.sqrt vl.sqrt vl.normalize", 4),
        **each("@($same, $same)", "np.minimum np.maximum vl.cross", 4),
        "np.where($same < $same, $same, $same)": 1,
        **each("$same.@", "zyx xxy copy()", 2),
    }


FORMS = {
    "double": {
        **ANY_SORT,
        **ARITHMETIC,
        **each("$double @ $anynumber", "+ - * /", 6),
        **each("$anynumber @ $double", "+ - * /", 4),
        "-$double": 1,
        **each("@($anynumber)", "vl.f64 vl.f64 np.float64", 6),
        # These show whether Python's own floats have all their 64 bits.
        **each("vl.f64(@)", "$long/7 $id/3*0.1 float($long) math.sqrt($id) $signed*0.1", 3),
        **each("vl.@($double)", f"{_FUNCTIONS} erf erfc rsqrt floor ceil trunc rint sign", 6),
        **each("np.@($double)", f"{_FUNCTIONS} log10 fabs rint degrees radians", 4),
        **each("vl.f64(math.@($double))", "atan tanh erf erfc fabs sqrt log exp", 1),
        **each("@($double, $anynumber)", "np.arctan2 vl.atan2 np.hypot np.copysign np.fmod", 2),
        "$double ** $input": 1,
        "vl.fma($double, $double, $number)": 1,
        **each("@($double, $digits)", "round np.round", 0.7),
        "vl.bitcast($ulong, vl.f64)": 0.7,
        **each("@", "vl.dot($dvector,$dvector) vl.norm($dvector) $dvector.y $struct.energy", 3),
        "$draw": 1,
    },
    "long": {
        **ANY_SORT,
        **ARITHMETIC,
        **_BITWISE,
        **each("$long @ $integer", "+ - * & | ^", 5),
        **each("$integer @ $long", "+ - *", 3),
        **each("$long @ ($integer or 5)", "// %", 2),
        **each("@($long)", "- np.negative int round", 2),
        **each("@($anynumber)", "vl.i64 vl.i64 np.int64", 6),
        **each("@(np.fmin(np.fmax($double, -1e18), 1e18))", "int round math.floor math.ceil", 3),
        "int($double)": 0.3,
        **each("vl.bitcast(@, vl.i64)", "$double $ulong", 1),
        "$struct.serial": 0.5,
    },
    "ulong": {
        **ANY_SORT,
        **ARITHMETIC,
        **_BITWISE,
        **each("@($anynumber)", "vl.u64 vl.u64 np.uint64", 6),
        "vl.reverse_bits($long)": 1,
        **each("vl.@($ulong, $anyinteger)", "rotate_left rotate_right mul_high", 2),
        "vl.bitcast($double, vl.u64)": 1,
    },
    "vector": {
        **_of_floats("vl.f32($float)"),
        "$vector * $ivector": 1,
        **each("@", "$matrix@$vector $vector@$matrix $matrix[$signed%3] $matrix[-1]", 5),
        **each("vl.vec3(@)", "$number $ivector $dvector $vector.xy,$number", 3),
        "vl.vec4($vector, $float).wzy": 0.5,
        "$struct.place": 1,
    },
    "dvector": {
        **_of_floats("$double"),
        **each("$dvector @", "+$vector *$ivector", 2),
        "$vector.astype(vl.f64)": 1,
    },
    "ivector": {
        **_CHOICES,
        **each("$same @ $same", "+ - * & | ^", 8),
        **each("$same @", "//3 %5 >>1 *vl.i32($signed)", 4),
        **each("@($same)", "- ~", 1),
        **each("@($same, $same)", "np.minimum vl.cross", 2),
        "$vector.astype(vl.i32)": 2,
    },
    "matrix": {
        **_CHOICES,
        **each("$same @ $same", "+ - *", 3),
        "$matrix @ $matrix": 3,
        **each("@", "$matrix.T vl.transpose($matrix) vl.diag($vector) vl.identity(3)", 3),
        "vl.outer($vector, $vector)": 2,
        "$matrix * vl.f32($float)": 1,
        # Small whole numbers give one result, in whatever order the cofactors are summed.
        "vl.inverse($smallmatrix + 9 * vl.identity(3)) + 0.0": 1,
    },
    "struct": {**_CHOICES, "$replaced": 4},
}

# These take the place of `grammar.RUN_TIME_FORMS` for a vector, a matrix or a struct.
RUN_TIME_FORMS = {"$note": 1, "$helper": 3, "$gather": 4, "($same, $same)[$signed % 2]": 1}

# More forms for the sorts of `grammar.py`.
FROM_FURTHER_SORTS = {
    "signed": {
        **each("$ivector@", ".x .z [$signed%3] .sum()", 4),
        "vl.dot($ivector, $ivector)": 1,
        "$struct.tag": 2,
        "len($row)": 0.5,
        "$draw": 2,
        **each("vl.@($anynumber)", "i32 i32 i16 u8", 6),
        **each("vl.@($long)", "popcount clz ctz", 1.5),
    },
    "unsigned": {"vl.u32($anynumber)": 4, "vl.u32($ivector.y)": 1},
    "float": {
        **each("$vector@", ".x .y [-1] [$signed%3] .sum()", 6),
        **each("@", "vl.dot($vector,$vector) vl.norm($vector) $vector@$vector", 3),
        **each("$matrix@", "[1,2] [$signed%3][0] [0,$signed%3]", 2),
        "vl.trace($matrix)": 0.5,
        "vl.determinant($smallmatrix) + 0.0": 0.7,
        "$struct.mass": 2,
        "$row[-2]": 1,
        "$draw": 3,
        **each("vl.@($anynumber)", "f32 f32 f16 bf16", 6),
        "vl.f32($float) * $long": 1,
    },
    "bool": {
        **each("($vector < $vector).@()", "any all", 2),
        "($ivector != $ivector).all()": 0.5,
        "$struct.is_set": 1,
        **each("$anynumber @ $anynumber", COMPARISONS, 10),
        **each("@($double)", "not np.isnan math.isinf vl.isfinite", 1.5),
    },
}

PARTS = {
    "anyinteger": {
        **each("@", "$long $long $ulong $integer", 10),
        **each("($ulong @ $long)", "+ - * & |", 1),
        **each("($ulong @ $signed)", "+ - *", 1),
        **each("($ulong @ ($long or 7))", "// %", 1),
        **each("($long @ ($ulong or 7))", "// %", 1),
        **each("@($long, $ulong)", "min max", 0.5),
        "($long if $condition else $integer)": 1,
        "($ulong if $condition else $signed)": 0.5,
    },
    "anynumber": {"$anyinteger": 4, "$double": 4, "$float": 2},
    "longamount": {"($integer % 64)": 6, **each("@", "0 1 31 32 63", 6), "($input % 80)": 2},
    "smallmatrix": {"vl.mat3($ivector % 3, $ivector % 4 - 2, $ivector % 3)": 1},
    # The threads of a workgroup agree on this, but only the run shows it.
    "uniform": {
        **each("@", "vl.group_id() vl.global_size() vl.group_count()", 3),
        "$signedarray[vl.group_id()]": 4,
        "$signedarray[0] + len($signedarray)": 2,
        "vl.global_id() // vl.group_size()": 1,
    },
}

FIELDS = {
    "mass": "vl.f32($float)",
    "place": "$vector",
    "tag": "vl.i16($signed)",
    "is_set": "bool($bool)",
    "energy": "$double",
    "serial": "$long",
}
GENERATORS = {"vl.Random($signed, $id)": 4, "vl.Random(7)": 1, "vl.Random($ulong, $long)": 2}
DRAWS = {
    "float": each("@", "uniform() normal() uniform(-2,5) normal(1,3)"),
    "double": each("@dtype=vl.f64)", "uniform( normal( uniform(-2,5,"),
    "signed": each("integers(@)", "6 -3,2 2000000000 $id+1"),
}

_PARTS_OF_A_VECTOR = {
    **each(".@ $item", "x= y+= z*=", 3),
    **each("[$signed % 3] @ $item", "= -=", 2),
}
_OF_AN_INTEGER = {f" {form}": weight for form, weight in grammar.INTEGER_UPDATES.items()}
_OF_A_VECTOR = {**each(" @= $same", "+ - *", 3), " *= 2": 1}
# What may follow a variable, or a thread's own element, to change it. `$item` is a component.
CHANGES = {
    "double": each(" @= $anynumber", "+ + - * /"),
    **dict.fromkeys(("long", "ulong"), _OF_AN_INTEGER),
    **dict.fromkeys(("vector", "ivector", "dvector"), _OF_A_VECTOR | _PARTS_OF_A_VECTOR),
    "matrix": _OF_A_VECTOR | each("[$signed % 3, 1] @ $float", "= +=", 2) | {"[2] = $vector": 1},
    "struct": {f".{name} = {value}": 1 for name, value in FIELDS.items() if name[0] in "mpti"}
    | {".mass += vl.f32($float)": 2, ".place -= $vector": 1},
}
ITEMS = {"vector": "$float", "ivector": "$signed", "dvector": "$double"}
_SHARED_LONGS = {
    "sum": ["{0}[{1}] += $anyinteger", "{0}[{1}] -= $long"],
    "parity": ["{0}[{1}] ^= $anyinteger"],
    "greatest": ["vl.atomic_max({0}, {1}, {0}.dtype.type($anyinteger))"],
}
# Each is keyed by the type of the array that all threads update, as in `grammar.SHARED_UPDATES`.
SHARED_UPDATES = {
    "bool": {"some": ["{0}[{1}] |= $bool"], "every": ["{0}[{1}] &= $bool"]},
    "vec3[i32]": {"sum": ["{0}[{1}] += $ivector", "{0}[{1}].y -= $signed"]},
    "vec3[f32]": {"sum": ["{0}[{1}] += vl.vec3($ivector % 8) / 4"]},
    "f64": {"sum": ["{0}[{1}] += $long % 2**40"], "least": ["vl.atomic_min({0}, {1}, $long)"]},
    **dict.fromkeys(("i64", "u64"), _SHARED_LONGS),
}

PRINTS = {
    "print($id, $long, $ulong)": 2,
    "print(f'{$double} and {$long:#x} at {$id}')": 2,
    "assert $long != 3, f'got {$double:.3e} and {$ulong}'": 1,
}

# What may stand around a barrier. In the last, the threads may disagree.
AROUND_BARRIERS = {
    "for _ in range(($uniform) % 3):": 4,
    "for _ in range(vl.local_id(), 2 * vl.group_size(), vl.group_size()):": 1,
    "if ($uniform) % 3:": 3,
    "if vl.global_id() < vl.global_size():": 1,
    "{n} = ($uniform) % 3\nwhile {n}:\n    {n} -= 1": 2,
    "for {n} in range(3):\n    if {n} > ($uniform) % 3:\n        break": 2,
    "if $condition:": 0.7,
}
