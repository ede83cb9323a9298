"""The forms that generated source is made of, each with its weight.

`$signed` and the other sorts stand for an expression of that sort, and `$same` for one of the sort
being made. `$divisor` stands for one of `PARTS["divisor"]`. `expressions.py` fills in the rest.
"""


def each(form, names, weight=1):
    """The form with each of some words in place of its `@`. Together they have the weight."""
    names = names.split()
    return {form.replace("@", name): weight / len(names) for name in names}


TRIGONOMETRY = "sin cos tan sinh cosh tanh"
COMPARISONS = "< <= > >= == !="

# These have the sort of their operands, whichever that is.
ANY_SORT = {
    "$same if $condition else $same": 4,
    **each("$same @ $same", "and or", 2),
    **each("@($bool, $same, $same)", "np.where vl.select", 1.5),
}
ARITHMETIC = {
    **each("$same @ $same", "+ - *", 14),
    **each("$same @ $literal", "+ - *", 4),
    **each("$same @ $divisor", "// %", 6),
    **each("divmod($same, $divisor)[@]", "0 1", 1),
    **each("@($same, $same)", "min max np.minimum np.maximum np.fmin np.fmax", 5),
    **each("@($same, $same, $same)", "min max vl.clamp np.clip", 2),
    "np.clip($same, None, $same)": 0.3,
    "np.clip($same, $same, None)": 0.3,
    **each("np.@($same, $same)", "add subtract multiply", 1),
    **each("np.@($same, $divisor)", "floor_divide mod fmod", 1),
    **each("np.divmod($same, $divisor)[@]", "0 1", 0.3),
    **each("np.@($same)", "abs sign square floor ceil trunc round positive", 3),
    "abs($same)": 1,
    "+$same": 0.3,
    **each("$same ** @", "0 1 2 3", 1),
    **each("@(($same, $same, $same))", "sum math.prod min max", 1),
}
BITWISE = {
    **each("$same @ $same", "& | ^", 4),
    **each("$same @ $amount", "<< >>", 4),
    **each("np.@($same, $same)", "bitwise_and bitwise_or bitwise_xor", 0.5),
    **each("np.@($same, $signed % 32)", "left_shift right_shift", 0.5),
    "~$same": 1,
    "np.invert($same)": 0.2,
    "$same ** ($signed % 5)": 0.6,
    **each("@($same, $signed % 4)", "pow np.power", 0.4),
}

FORMS = {
    "signed": {
        **ANY_SORT,
        **ARITHMETIC,
        **BITWISE,
        **each("@($signed)", "- - np.negative int round math.floor", 3),
        **each("$signed @ $bool", "+ - *", 1.5),
        **each("int($bool) @ $bool", "+ -", 0.5),
        "($signed < $signed) + ($float < $float)": 0.3,
        **each("@($whole)", "int round math.floor math.ceil math.trunc", 4),
        **each("vl.@($number)", "i32 i32 i16 i8 u16 u8", 4),
        **each("np.@($number)", "int32 int16 int8 uint16 uint8", 1),
        **each("vl.@($integer)", "popcount clz ctz", 1.5),
        **each("vl.bitcast($unsigned, vl.@)", "i32 i16 u8", 0.5),
    },
    "unsigned": {
        **ANY_SORT,
        **ARITHMETIC,
        **BITWISE,
        **each("@($number)", "vl.u32 vl.u32 np.uint32", 6),
        "vl.reverse_bits($integer)": 1,
        **each("vl.bitcast(@, vl.u32)", "vl.f32($float) $signed", 1),
        **each("vl.@($integer, $integer)", "rotate_left rotate_right mul_high", 2),
    },
    "float": {
        **ANY_SORT,
        **ARITHMETIC,
        **each("@($float)", "- - np.negative", 2),
        **each("$float @ $integer", "+ - *", 2),
        **each("$integer @ $float", "+ - *", 2),
        "$float / $divisor": 3,
        "$integer / ($integer or 3)": 2,
        "np.divide($number, $number)": 0.5,
        **each("@($number)", "float float vl.f32 vl.f16 vl.bf16 np.float32 np.float16", 4),
        **each("np.@($number)", f"{TRIGONOMETRY} arcsin arccos arctan sqrt exp exp2 log log2", 3),
        **each("np.@($number)", "log10 fabs rint degrees radians rad2deg deg2rad", 1.5),
        **each("vl.@($number)", f"{TRIGONOMETRY} asin acos atan sqrt exp exp2 log log2", 2),
        **each("vl.@($float)", "rsqrt floor ceil trunc rint sign", 2),
        **each("math.@($tame)", f"{TRIGONOMETRY} exp exp2", 2),
        **each("math.@($number)", "atan fabs degrees radians", 1),
        **each("math.@($positive)", "sqrt log log2 log10", 2),
        **each("math.@($unit)", "asin acos", 0.5),
        "math.log($positive, $positive)": 0.3,
        "math.pow($positive, $tame)": 0.5,
        "math.fmod($tame, $divisor)": 0.5,
        "$float ** $input": 1,
        **each("@($float, $input)", "pow np.power np.float_power", 0.6),
        **each("$positive ** @", "0.5 -1 -2 1.5 7", 1),
        **each("@($float, $digits)", "round np.round", 1),
        "vl.fma($float, $float, $float)": 1,
        **each("@($float, $float)", "np.arctan2 vl.atan2 math.atan2 np.hypot vl.hypot", 1),
        **each("@.copysign($float, $number)", "np vl math", 0.7),
        **each("@($number)", "np.expm1 np.log1p vl.expm1 vl.log1p vl.erf vl.erfc math.erf", 1.5),
        "vl.bitcast($unsigned, vl.f32)": 0.5,
    },
    "bool": {
        **ANY_SORT,
        **each("$signed @ $signed", COMPARISONS, 8),
        **each("$float @ $float", COMPARISONS, 5),
        **each("$number @ $number", COMPARISONS, 6),
        **each("$number @ $number <= $number", COMPARISONS, 2),
        "$signed < $signed != $signed >= $signed": 0.5,
        **each(
            "np.@($number, $number)", "equal not_equal less less_equal greater greater_equal", 1
        ),
        **each("$integer @ (1, -1, $signed, 2147483648)", "in", 1),
        "$number not in (0, 2.5, 3)": 0.7,
        "$signed in range(-2, 7, 2)": 0.3,
        **each("$bool @ $bool", "& | ^ == !=", 3),
        **each("np.logical_@($number, $number)", "and or xor", 1),
        **each("@($number)", "not bool np.bool_ np.logical_not", 3),
        **each("math.is@($number)", "nan inf finite", 1),
        **each("np.is@($number)", "nan inf finite", 1),
        **each("vl.is@($float)", "nan inf finite", 0.5),
        **each("~np.is@($float)", "nan inf finite", 0.7),
        "~($input > 1)": 0.5,
        **each("@(($number, $number))", "any all", 0.5),
    },
    # A value of these two sorts is never an operand whose type matters, only its value.
    "integer": {
        "$signed": 14,
        "$unsigned": 5,
        "$bool": 1,
        **each("$unsigned @ $signed", "+ - * & | ^", 2),
        **each("$signed @ $unsigned", "+ - * & | ^", 2),
        **each("$integer @ ($integer or 7)", "// %", 3),
        **each("@($integer, $integer)", "min max np.minimum np.maximum", 2),
        "$unsigned if $condition else $signed": 1,
        **each("$integer @ $integer", "and or", 0.5),
        **each("@($unsigned)", "- int", 0.7),
        "abs($integer)": 0.5,
        "int($unsigned) - $signed": 0.3,
    },
    "number": {
        "$float": 10,
        "$integer": 10,
        **each("@($float, $integer)", "min max", 0.5),
        **each("@($integer, $float)", "min max", 0.5),
        "$float if $condition else $signed % 100": 0.5,
    },
}

# These need more than numbers, so they are not in an expression that is to be folded.
RUN_TIME_FORMS = {
    "$note": 2.5,
    "$helper": 4,
    "$table": 1.5,
    "$comprehension": 3,
    "$gather": 4,
    "($same, $same, $same)[$signed % 3]": 0.5,
    "($number, $same)[-1]": 0.3,
}

# Most operands are made safe, so that most kernels run to a result. The last form of each is not.
PARTS = {
    "divisor": {"($same or $nonzero)": 6, "$nonzero": 4, "$input": 1},
    "amount": {
        "($integer % 32)": 6,
        **each("@", "0 1 4 16 31", 6),
        "($input % 40)": 2,
        "$input": 1,
    },
    "whole": {"$tame": 8, "$float": 1},
    "tame": {"np.fmin(np.fmax($float, -80.5), 80.5)": 5, "$float": 1},
    "positive": {"(abs($float) + 0.25)": 5, "$float": 1},
    "unit": {"np.clip($float, -1.0, 1.0)": 5, "$float": 1},
    "digits": each("@", "0 1 2 5"),
    "condition": {"$bool": 10, "$number": 2, "($id % 2)": 2, "($id < 2)": 2, "$flag": 1},
    "index": {
        "$integer % {n}": 12,
        "min(max($signed, 0), {n} - 1)": 2,
        **each("@", "0 2 -1 -3", 4),
        **each("$id @ 1", "+ -", 0.4),
        "$integer": 0.4,
        **each("@", "9 -10", 0.05),
    },
    "range": {
        **each("range(@)", "0 1 3 4", 4),
        "range($signed % 4)": 4,
        "range($id)": 1,
        "range($signed % 5 - 3, $signed % 4)": 2,
        "range($signed % 5, -2, -2)": 1.5,
        "range($signed % 7 - 3, $signed % 7 - 3, $signed % 5 - 2 or -1)": 2,
        "range(0, 3, $input % 9 - 1)": 0.2,
        "range(2147483640 + $signed % 8, 2147483647, 3)": 0.4,
        "range(-2147483641 - $signed % 8, -2147483648, $signed % 3 - 5)": 0.4,
        "range($signed % 4 - 2147483648, 2147483647, 1500000000)": 0.3,
        "reversed(range($signed % 4))": 1,
        "reversed(range(-1, $signed % 7, 2))": 0.3,
    },
}

# An iterable, the sorts of its targets, and whether it certainly has an item.
ITERABLES = {
    ("$range", ("signed",), False): 12,
    ("range(3)", ("signed",), True): 3,
    ("range(5, 0, -2)", ("signed",), True): 1,
    ("vl.unroll(range(2))", ("signed",), True): 2,
    ("range(vl.u32(4294967290) + vl.u32($signed % 5), 4294967295, 2)", ("integer",), False): 0.4,
    ("range(-1, vl.u32($signed % 3))", ("integer",), False): 0.4,
    ("$array", ("same",), False): 1.5,
    ("$row", ("same",), False): 1,
    ("($same, $same)", ("same",), True): 2,
    ("reversed([$same, $same])", ("same",), True): 0.5,
    ("enumerate(($same, $same), 1)", ("signed", "same"), True): 1,
    ("zip(($same, $same), range(3))", ("same", "signed"), True): 1,
}
WHILES = {
    "{n} = 0\nwhile {n} < 3 and $condition:\n    {n} += 1": 3,
    "{n} = $signed % 4\nwhile {n}:\n    {n} -= 1": 2,
    "{n} = 0\nwhile $condition:\n    {n} += 1\n    if {n} > 2:\n        break": 1,
    "{n} = 3\nwhile True:\n    {n} -= 1\n    if {n} < $signed % 3:\n        break": 2,
}
JUMPS = {"break": 3, "continue": 3, "return": 1}
UNPACKINGS = {
    ("{}, {}", "{}, {}"): 4,
    ("{}, ({}, {})", "{}, ({}, {})"): 1,
    ("[{}, {}]", "[{}, {}]"): 1,
    ("{}, {}", "reversed(({1}, {0}))"): 0.5,
    ("{}, {}", "({}, {}, 0)[:2]"): 0.5,
}

INTEGER_UPDATES = {
    **each("@= $same", "+ + + - * & | ^", 8),
    **each("@= $divisor", "// %", 1.5),
    **each("@= $amount", "<< >>", 1),
}
AUGMENTED = {
    "signed": INTEGER_UPDATES,
    "unsigned": INTEGER_UPDATES,
    "float": {**each("@= $float", "+ + + - *", 8), **each("@= $divisor", "/ / // %", 2)},
    "bool": each("@= $bool", "& | ^"),
}

# In an atomic's form, `{0}` is the array and `{1}` the index. A value is first made to fit.
INTEGER_ATOMICS = {
    **each("vl.atomic_@({0}, {1}, $same)", "add and or xor exchange", 5),
    **each("vl.atomic_@({0}, {1}, {0}.dtype.type($same))", "min max", 2),
    "vl.atomic_compare_exchange({0}, {1}, {0}.dtype.type($same % 3), $same)": 1,
    "vl.atomic_compare_exchange({0}, {1}, {0}[{1}], $same)": 1,
}
OWN_ATOMICS = {
    "signed": INTEGER_ATOMICS,
    "unsigned": INTEGER_ATOMICS,
    "float": each("vl.atomic_@({0}, {1}, $same)", "add exchange"),
}
_EXTREMES = {
    "least": ["vl.atomic_min({0}, {1}, {0}.dtype.type($integer))"],
    "greatest": ["vl.atomic_max({0}, {1}, {0}.dtype.type($integer))"],
    "flag": ["{0}[{1}] = 1"],
}
_SHARED_INTEGERS = {
    "sum": ["{0}[{1}] += $integer", "{0}[{1}] -= $integer", "vl.atomic_add({0}, {1}, $same)"],
    "count": ["{0}[{1}] += 1"],
    "product": ["{0}[{1}] *= $same | 1"],
    "common": ["{0}[{1}] &= $integer", "vl.atomic_and({0}, {1}, $same)"],
    "union": ["{0}[{1}] |= $integer", "vl.atomic_or({0}, {1}, $same)"],
    "parity": ["{0}[{1}] ^= $integer", "vl.atomic_xor({0}, {1}, $same)"],
    **_EXTREMES,
}
SHARED_UPDATES = {
    "signed": _SHARED_INTEGERS,
    "unsigned": _SHARED_INTEGERS,
    # A float's terms are all alike, since its rounding would otherwise depend on their order.
    "float": {
        "sum": ["{0}[{1}] += 0.25 * $bool", "vl.atomic_add({0}, {1}, 0.25)"],
        "difference": ["{0}[{1}] -= 3.0"],
        "product": ["{0}[{1}] *= -2.0", "{0}[{1}] /= -0.5"],
        **_EXTREMES,
    },
}
BIN_INDICES = {"0": 2, "-1": 1, "$integer % 3": 4, "$id // 4": 1}

CHECKS = {
    "assert $condition or $condition or $id < 5": 3,
    "assert $input != 3, 'not three'": 2,
    "assert $input != 1, f'got {$input} at {$id}'": 2,
    "if $input == 2:\n    raise ValueError('two')": 1,
    "assert $condition": 0.5,
}
PRINTS = {
    "print($id, $input, $bool)": 2,
    "print('at', int($integer), sep=': ', end=';\\n')": 1,
    "print(f'{$id}: {$float:.2f} and {int($signed):4d} {{}}')": 2,
    "print(f'{$input} {$unsigned:#x}', '100%')": 1,
    "print(($id, 1)[0], 'text', 1.5)": 0.3,
    "print()": 0.2,
}
