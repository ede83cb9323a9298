"""Writes the self-test's SPIR-V, so that a machine without the compiler can run it too.

The shader has one buffer. Each thread stores every result there, and the inputs follow those.
"""

import struct
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple, TypeAlias

THREADS = 128  # Every Vulkan device allows a workgroup of this size.


class Input(NamedTuple):
    """A number that the shader loads, so that the driver cannot fold it as it does a constant."""

    number: int | float


# A term is a constant, an input, or the name of an instruction followed by its operands.
Term: TypeAlias = int | float | Input | tuple["str | Term", ...]

THREAD: Term = ("Thread",)

# The opcodes of the instructions that a term may name, by the type of their results.
_OPCODES = {
    "float": {
        "ConvertSToF": 111,
        "ConvertUToF": 112,
        "FNegate": 127,
        "FAdd": 129,
        "FSub": 131,
        "FMul": 133,
    },
    "word": {
        "IAdd": 128,
        "UMod": 137,
        "ShiftLeftLogical": 196,
        "BitwiseAnd": 199,
    },
    "bool": {
        "IsNan": 156,
        "IEqual": 170,
        "ULessThan": 176,
        "FOrdEqual": 180,
        "FUnordNotEqual": 183,
        "FOrdLessThan": 184,
        "FOrdGreaterThanEqual": 190,
    },
}
_INSTRUCTIONS = {name: (type, op) for type, ops in _OPCODES.items() for name, op in ops.items()}
_ROUNDED = ("FAdd", "FSub", "FMul")

_BLOCK, _STRIDE, _BUILT_IN, _BINDING, _SET, _OFFSET, _NO_CONTRACTION = 2, 6, 11, 33, 34, 35, 42
_INPUT_STORAGE, _BUFFER_STORAGE, _LOCAL_ID, _SUBGROUP_SCOPE, _GLSL_FMA = 1, 12, 27, 3, 50
_SHADER, _SUBGROUP_ARITHMETIC, _SUBGROUP_BALLOT, _SUBGROUP_SHUFFLE = 1, 63, 64, 65  # Capabilities.
_HEADER = (0x07230203, 0x00010300, 0)  # The magic number, SPIR-V 1.3, and no generator.
# Each execution mode for floats, with the capability that it needs.
_KEEP_SPECIAL_FLOATS, _ROUND_TO_EVEN = (4461, 4466), (4462, 4467)


class _Op(IntEnum):
    """The opcodes that the shader needs besides those of its terms."""

    EXTENSION = 10
    IMPORT = 11
    EXTENDED = 12
    MEMORY_MODEL = 14
    ENTRY_POINT = 15
    MODE = 16
    CAPABILITY = 17
    VOID = 19
    BOOL = 20
    INT = 21
    FLOAT = 22
    VECTOR = 23
    RUNTIME_ARRAY = 29
    STRUCT = 30
    POINTER = 32
    FUNCTION_TYPE = 33
    CONSTANT = 43
    FUNCTION = 54
    FUNCTION_END = 56
    VARIABLE = 59
    LOAD = 61
    STORE = 62
    ACCESS_CHAIN = 65
    DECORATE = 71
    DECORATE_MEMBER = 72
    EXTRACT = 81
    BITCAST = 124
    SELECT = 169
    PHI = 245
    LOOP_MERGE = 246
    LABEL = 248
    BRANCH = 249
    BRANCH_IF = 250
    RETURN = 253
    BALLOT = 339
    SHUFFLE = 345
    SUBGROUP_SUM = 349


def as_word(number: int | float) -> int:
    word: int = struct.unpack("<I", struct.pack("<f", number))[0]
    return word if isinstance(number, float) else number % 2**32


def _words(opcode: int, *operands: int | str) -> list[int]:
    words: list[int] = []
    for operand in operands:
        if isinstance(operand, str):
            count = len(operand) // 4 + 1
            words += struct.unpack(f"<{count}I", operand.encode().ljust(4 * count, b"\0"))
        else:
            words.append(operand)
    return [len(words) + 1 << 16 | opcode, *words]


class Shader:
    """Stores the value of term n, as thread t finds it, to word n·THREADS + t of the buffer.

    The `inputs` must follow those results.
    """

    def __init__(self, terms: Sequence[Term], *, sets_rounding: bool) -> None:
        self.inputs: list[int] = []
        self._first_input = len(terms) * THREADS
        self._modes = [_KEEP_SPECIAL_FLOATS, *[_ROUND_TO_EVEN] * sets_rounding]
        self._capabilities = {_SHADER, *(capability for _, capability in self._modes)}
        self._type_of: list[int] = [0]  # By id. No id is 0.
        self._declared: dict[tuple[int, ...], int] = {}
        self._decorations: list[int] = []
        self._declarations: list[int] = []
        self._code: list[int] = []
        self._glsl = self._new_id()
        word, void = self._type(_Op.INT, 32, 0), self._type(_Op.VOID)
        self._types = {
            "word": word,
            "float": self._type(_Op.FLOAT, 32),
            "bool": self._type(_Op.BOOL),
        }
        self._declare_variables(word)
        self._main = self._emit(_Op.FUNCTION, void, 0, self._type(_Op.FUNCTION_TYPE, void))
        self._start_block(self._new_id())
        for number, term in enumerate(terms):
            result = self._as_word(self._value(term))
            self._code += _words(
                _Op.STORE, self._address(("IAdd", THREAD, number * THREADS)), result
            )
        self._code += _words(_Op.RETURN) + _words(_Op.FUNCTION_END)

    def binary(self) -> bytes:
        sections = [
            *(_words(_Op.CAPABILITY, capability) for capability in sorted(self._capabilities)),
            _words(_Op.EXTENSION, "SPV_KHR_float_controls"),
            _words(_Op.IMPORT, self._glsl, "GLSL.std.450"),
            _words(_Op.MEMORY_MODEL, 0, 1),  # Logical addresses, and GLSL's model.
            _words(_Op.ENTRY_POINT, 5, self._main, "main", self._ids),  # A compute shader.
            _words(_Op.MODE, self._main, 17, THREADS, 1, 1),  # The workgroup's size.
            *(_words(_Op.MODE, self._main, mode, 32) for mode, _ in self._modes),
            *(self._decorations, self._declarations, self._code),
        ]
        words = [*_HEADER, len(self._type_of), 0, *(word for part in sections for word in part)]
        return struct.pack(f"<{len(words)}I", *words)

    def _new_id(self, type: int = 0) -> int:
        self._type_of.append(type)
        return len(self._type_of) - 1

    def _type(self, opcode: int, *operands: int) -> int:
        if (key := (opcode, *operands)) not in self._declared:
            self._declared[key] = self._new_id()
            self._declarations += _words(opcode, self._declared[key], *operands)
        return self._declared[key]

    def _global(self, opcode: int, type: int, operand: int) -> int:
        if (key := (opcode, type, operand)) not in self._declared:
            self._declared[key] = self._new_id(type)
            self._declarations += _words(opcode, type, self._declared[key], operand)
        return self._declared[key]

    def _decorate(self, target: int, *decoration: int) -> int:
        self._decorations += _words(_Op.DECORATE, target, *decoration)
        return target

    def _declare_variables(self, word: int) -> None:
        array = self._decorate(self._type(_Op.RUNTIME_ARRAY, word), _STRIDE, 4)
        block = self._decorate(self._type(_Op.STRUCT, array), _BLOCK)
        self._decorations += _words(_Op.DECORATE_MEMBER, block, 0, _OFFSET, 0)
        self._buffer, self._ids = (
            self._global(_Op.VARIABLE, self._type(_Op.POINTER, storage, type), storage)
            for storage, type in (
                (_BUFFER_STORAGE, block),
                (_INPUT_STORAGE, self._type(_Op.VECTOR, word, 3)),
            )
        )
        self._decorate(self._decorate(self._buffer, _SET, 0), _BINDING, 0)
        self._decorate(self._ids, _BUILT_IN, _LOCAL_ID)

    def _emit(self, opcode: int, type: int, *operands: int) -> int:
        self._code += _words(opcode, type, result := self._new_id(type), *operands)
        return result

    def _start_block(self, label: int) -> None:
        self._code += _words(_Op.LABEL, label)
        self._block = label

    def _address(self, index: Term) -> int:
        pointer = self._type(_Op.POINTER, _BUFFER_STORAGE, self._types["word"])
        return self._emit(
            _Op.ACCESS_CHAIN, pointer, self._buffer, self._value(0), self._value(index)
        )

    def _as_word(self, value: int) -> int:
        word, type = self._types["word"], self._type_of[value]
        if type == self._types["bool"]:
            return self._emit(_Op.SELECT, word, value, self._value(1), self._value(0))
        return value if type == word else self._emit(_Op.BITCAST, word, value)

    def _value(self, term: Term) -> int:
        word, real = self._types["word"], self._types["float"]
        if isinstance(term, int | float):
            return self._global(
                _Op.CONSTANT, real if isinstance(term, float) else word, as_word(term)
            )
        if isinstance(term, Input):
            loaded = self._emit(_Op.LOAD, word, self._address(self._first_input + len(self.inputs)))
            self.inputs.append(as_word(term.number))
            return (
                self._emit(_Op.BITCAST, real, loaded) if isinstance(term.number, float) else loaded
            )
        operands = [self._value(each) for each in term[1:] if not isinstance(each, str)]
        return self._instruction(str(term[0]), operands)

    def _instruction(self, name: str, operands: list[int]) -> int:
        word = self._types["word"]
        match name:
            case "Thread":
                ids = self._emit(_Op.LOAD, self._type(_Op.VECTOR, word, 3), self._ids)
                return self._emit(_Op.EXTRACT, word, ids, 0)
            case "CountTo":
                return self._count_to(*operands)
            case "Fma":
                fma = self._emit(
                    _Op.EXTENDED, self._types["float"], self._glsl, _GLSL_FMA, *operands
                )
                return self._decorate(fma, _NO_CONTRACTION)
            case "Shuffle":
                return self._across_lanes(_Op.SHUFFLE, _SUBGROUP_SHUFFLE, word, *operands)
            case "Sum":
                return self._across_lanes(
                    _Op.SUBGROUP_SUM, _SUBGROUP_ARITHMETIC, word, 0, *operands
                )
            case "Ballot":
                words = self._across_lanes(
                    _Op.BALLOT, _SUBGROUP_BALLOT, self._type(_Op.VECTOR, word, 4), *operands
                )
                return self._emit(_Op.EXTRACT, word, words, 0)
        type, opcode = _INSTRUCTIONS[name]
        result = self._emit(opcode, self._types[type], *operands)
        return self._decorate(result, _NO_CONTRACTION) if name in _ROUNDED else result

    def _across_lanes(self, opcode: int, capability: int, type: int, *operands: int) -> int:
        self._capabilities.add(capability)
        return self._emit(opcode, type, self._value(_SUBGROUP_SCOPE), *operands)

    def _count_to(self, limit: int) -> int:
        """A loop that counts its iterations. It is one block, which branches back to itself."""
        word, entry = self._types["word"], self._block
        loop, end, following = self._new_id(), self._new_id(), self._new_id(word)
        self._code += _words(_Op.BRANCH, loop)
        self._start_block(loop)
        count = self._emit(_Op.PHI, word, self._value(0), entry, following, loop)
        self._code += _words(_INSTRUCTIONS["IAdd"][1], word, following, count, self._value(1))
        goes_on = self._instruction("ULessThan", [following, limit])
        self._code += _words(_Op.LOOP_MERGE, end, loop, 0) + _words(
            _Op.BRANCH_IF, goes_on, loop, end
        )
        self._start_block(end)
        return following
