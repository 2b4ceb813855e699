"""Assembles PTX, the text that NVRTC compiles a kernel to, into the interpreter's instructions.

A module's registers, parameters and local arrays each get one place. A function that calls itself saves them.
"""

import collections
import functools
import re
import struct
from pathlib import Path
from typing import NamedTuple

import numpy as np


def _enum(name):
    header = (Path(__file__).parent / "native/instruction.h").read_text()
    members = re.findall(r"\w+", re.search(rf"enum class {name} : int {{(.*?)}}", header, re.S)[1])
    return {member.lower().rstrip("_"): number for number, member in enumerate(members)}


OPS, MODIFIERS, KINDS = map(_enum, ("Op", "Modifier", "Kind"))
INSTRUCTION = struct.Struct("Q16i")
SPECIAL_REGISTERS = [f"%{name}.{axis}" for name in ("tid", "ntid", "ctaid", "nctaid") for axis in "xyz"]
SPECIAL_REGISTERS += ["%laneid", "_"]

_KINDS = {"b": "unsigned", "u": "unsigned", "s": "signed", "f": "float", "bf": "bfloat"}
_ORDERS = {"eq": "equal", "ne": "less greater", "lt": "less", "le": "less equal", "gt": "greater"}
_ORDERS |= {"ge": "greater equal"}
_COMPARISONS = _ORDERS | {f"{name}u": f"{orders} unordered" for name, orders in _ORDERS.items()}
_COMPARISONS |= {"lo": "less", "ls": "less equal", "hi": "greater", "hs": "greater equal"}
_COMPARISONS |= {"num": "less equal greater", "nan": "unordered"}
# Defaults, and hints about caches and ordering that mean nothing when threads take turns.
_NO_EFFECT = re.compile(
    r"rn|lo|r|clamp|idx|approx|full|noftz|global|const|v\d|nc|c[agsv]|uni|sync|aligned|volatile|relaxed|acquire"
    r"|release|acq_rel|cta|gpu|sys|func"
)
_SYNONYMS = {"ldu": "ld", "red": "atom", "barrier": "bar"}
_SKIPPED = ("membar", "fence", "prefetch", "nanosleep", "griddepcontrol")

_NOISE = re.compile(
    r"//.*|^\s*\.(?:version|target|address_size|loc|file|maxntid|minnctapersm|reqntid|maxnreg)\b.*"
    r"|\.pragma[^;]*;|\.noreturn|\.(?:visible|weak)\b",
    re.M,
)
_STATEMENT = re.compile(
    r"""\s*(?:
        (?P<brace>[{}])
      | (?P<label>[\w$]+):(?!:)
      | (?:\.extern\s+)?\.(?P<kind>entry|func)\s*(?:\((?P<result>[^)]*)\))?\s*(?P<name>[\w$]+)\s*
        (?:\((?P<parameters>[^)]*)\))?\s*(?P<body>[;{])
      | (?P<declaration>\.[^;]*);
      | (?:@(?P<guard>\S+)\s+)?(?P<opcode>[\w.:]*)(?P<operands>[^;]*);
    )""",
    re.X,
)
_VARIABLE = re.compile(r"\.[a-z](\d+)\s+(?:\.ptr[^,]*\s)?([\w$]+)\s*(?:\[(\d*)\])?\s*(?:=(.*))?$", re.S)
_OPERAND = re.compile(r"!?[\w%$.+-]+")


class Function(NamedTuple):
    start: int
    parameters: list[tuple[int, int]]  # the offset in the frame and the size of each, after any result
    link: int  # the register that says where to return to


@functools.cache
def _decode(opcode):
    """An opcode's name, and the fields of an instruction that it decides."""
    name, *words = opcode.split(".")
    name, types, modifiers = _SYNONYMS.get(name, name), [], []
    for word in words:
        if found := re.fullmatch(r"(bf|[busf])(8|16|32|64)(x2)?", word):
            types.append((KINDS[_KINDS[found[1]]], int(found[2])))
            modifiers += ["paired"] if found[3] else []
        elif word == "pred":
            types.append((KINDS["unsigned"], 1))
        elif name in ("set", "setp") and word in _COMPARISONS:
            modifiers += _COMPARISONS[word].split()
        elif not _NO_EFFECT.fullmatch(word):
            modifiers.append(word.lower())
    if name not in OPS or not MODIFIERS.keys() >= set(modifiers) or (name == "bar" and types):
        raise NotImplementedError(f"the PTX interpreter has no {opcode}")
    types = types or [(0, 0)]
    return name, (sum(1 << MODIFIERS[word] for word in set(modifiers)), OPS[name], *types[0], *types[-1])


def _literal(text):
    if text[:2] in ("0f", "0F", "0d", "0D"):
        return int(text[2:], 16)
    return int(text.rstrip("U"), 0) % 2**64


class Assembly:
    """A module's `code` and `constants`, and its `functions`. `store` puts bytes on the device."""

    def __init__(self, text, store):
        self.code, self.constants, self.functions = [], {}, {}
        self.registers, self.frame_bytes, self.shared_bytes = len(SPECIAL_REGISTERS), 0, 0
        self._store, self._sizes, self._jumps, self._calls = store, {}, [], []
        self._scope = collections.ChainMap({name: k for k, name in enumerate(SPECIAL_REGISTERS)})
        self._scope["WARP_SZ"] = self._constant(32)
        self._always, self._zero = self._constant(1), self._constant(0)
        self._numbered = {}
        for statement in _STATEMENT.finditer(_NOISE.sub("", text)):
            self._read(statement)
        self._link()
        self.code = b"".join(
            INSTRUCTION.pack(*fields, guard, len(operands), *operands, *[self._zero] * (9 - len(operands)))
            for fields, guard, operands in self.code
        )
        # Dynamic shared memory starts where the static arrays end.
        values = [self.shared_bytes if value == "dynamic" else value for value in self.constants]
        self.constants = np.array(values, np.uint64)

    def _constant(self, value):
        return ~self.constants.setdefault(value, len(self.constants))

    def _register(self):
        self.registers += 1
        return self.registers - 1

    def _read(self, statement):
        if statement["opcode"]:
            if not statement["opcode"].startswith(_SKIPPED):
                self._instruction(*statement.group("guard", "opcode", "operands"))
        elif statement["label"]:
            self._scope[statement["label"]] = self._constant(len(self.code))
        elif statement["declaration"]:
            self._declare(statement["declaration"])
        elif statement["brace"] == "{":
            self._scope = self._scope.new_child()
        elif statement["brace"]:
            self._scope = self._scope.parents
        elif statement["body"] == "{":
            self._scope, self._numbered = self._scope.new_child(), {}
            declared = f"{statement['result'] or ''},{statement['parameters'] or ''}".split(",")
            parameters = [self._declare(text.strip()) for text in declared if text.strip()]
            self._function = Function(len(self.code), parameters, self._register())
            self._is_kernel = statement["kind"] == "entry"
            self.functions[statement["name"]] = self._function

    def _declare(self, text):
        if text.startswith(".reg"):
            for name, count in re.findall(r"(?<![.\w])([%\w$]+)(?:<(\d+)>)?", text):
                if not (count and name[0] == "%"):  # those get a register when first used
                    names = [f"{name}{k}" for k in range(int(count))] if count else [name]
                    self._scope.update({name: self._register() for name in names})
            return None
        width, name, count, initial = _VARIABLE.search(text).groups()
        size = int(width) // 8 * int(count or 1)
        if ".shared" in text and count == "":
            place = "dynamic"
        elif ".shared" in text:
            place, self.shared_bytes = self.shared_bytes, self.shared_bytes + -(-size // 16) * 16
        elif text.startswith((".param", ".local")):
            place, self.frame_bytes = self.frame_bytes, self.frame_bytes + -(-size // 16) * 16
        else:
            values = [_literal(value) % 2 ** int(width) for value in _OPERAND.findall(initial or "")]
            place = self._store(np.array(values, f"uint{width}").tobytes().ljust(size, b"\0"))
        self._scope[name] = self._constant(place)
        self._sizes[self._scope[name]] = size
        return place, size

    def _operand(self, text):
        for names in (*self._scope.maps, self._numbered):
            if text in names:
                return names[text]
        if text[0] == "!":
            self._emit("not.pred", [negated := self._register(), self._operand(text[1:])])
            return negated
        if re.fullmatch(r"%[a-z]+\d+", text):
            return self._numbered.setdefault(text, self._register())
        return self._numbered.setdefault(text, self._constant(_literal(text)))

    def _emit(self, opcode, operands, guard=None):
        self.code.append([_decode(opcode)[1], self._always if guard is None else guard, operands])

    def _instruction(self, guard, opcode, text):
        name, words = _decode(opcode)[0], _OPERAND.findall(text)
        guard = self._operand(guard) if guard else None
        if name == "bra":
            self._jumps.append((operands := [], self._scope, words[0]))
            return self._emit(opcode, operands, guard)
        if name == "ret":
            return self._emit("exit" if self._is_kernel else "ret", [self._function.link], guard)
        if name == "call":
            return self._call(words, text.lstrip().startswith("("), guard)
        if address := re.search(r"\[\s*([\w%$]+)\s*\+?\s*([\w-]*)\s*\]", text):
            words = _OPERAND.findall(text.replace(address[0], ""))
            words = [address[1], address[2] or "0", *["_"] * opcode.startswith("red"), *words]
        elif name in ("setp", "shfl") and "|" not in text:
            words.insert(1, "_")
        elif name == "mov" and len(words) > 2:
            opcode = opcode.replace("mov", "unpack" if text.lstrip().startswith("{") else "pack")
        return self._emit(opcode, [self._operand(word) for word in words], guard)

    def _call(self, words, has_result, guard):
        """Arguments are copied to the callee's parameters, and its result back, once `_link` knows where."""
        callee = words.pop(has_result)
        places = [self._operand(word) for word in words]
        copies = [[place, place, self._constant(self._sizes[place])] for place in places]
        if recursive := self.functions.get(callee) is self._function:
            self._emit("save", [], guard)
        self._calls.append((callee, has_result, copies, len(self.code) + len(copies) - has_result))
        for operands in copies[has_result:]:
            self._emit("copy", operands, guard)
        self._emit("call", [], guard)
        if recursive:
            result = self._function.parameters[0] if has_result else (0, 0)
            self._emit("restore", list(map(self._constant, result)), guard)
        for operands in copies[:has_result]:
            self._emit("copy", operands, guard)

    def _link(self):
        for operands, scope, label in self._jumps:
            operands.append(scope[label])
        for callee, has_result, copies, position in self._calls:
            if (function := self.functions.get(callee)) is None:  # such as __assertfail
                self.code[position][0] = _decode("trap")[1]
                continue
            self.code[position][2] = [self._constant(function.start), function.link]
            for k, (operands, (place, _)) in enumerate(zip(copies, function.parameters, strict=True)):
                operands[k < has_result] = self._constant(place)
