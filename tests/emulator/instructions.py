"""One PTX instruction as one C statement. An unknown instruction raises.

Approximate instructions, such as `ex2.approx`, give the exact result. `fma` alone ignores `.ftz`,
since products would run at half the speed.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

_TYPE = re.compile(r"[busf](8|16|32|64)|pred|tf32")
_OPERAND = re.compile(r"\{[^}]*\}|\[[^\]]*\]|\([^)]*\)|[^,\s][^,]*")
_SPECIAL = {
    **{
        f"%{register}.{axis}": f"{register}[{number}]"
        for register in ("tid", "ntid", "ctaid", "nctaid")
        for number, axis in enumerate("xyz")
    },
    "%laneid": "laneid",
    "WARP_SZ": "32",
    "_": "discarded",
}
_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "xor": "^"}
_COMPARISONS = {
    "eq": "==",
    "ne": "!=",
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
    "lo": "<",
    "ls": "<=",
    "hi": ">",
    "hs": ">=",
}
_DIRECTIONS = ("rz", "rm", "rp")


def identifier(symbol: str) -> str:
    """Spell the name of a register, label, variable or function."""
    return "p_" + re.sub(r"\W", "_", symbol)


def bits_of(operand: str) -> str:
    """Spell an operand's bits, whatever type they stand for."""
    operand = operand.strip()
    if operand in _SPECIAL:
        return _SPECIAL[operand]
    if operand.startswith("!"):
        return "!" + bits_of(operand[1:])
    if re.fullmatch(r"0[fFdD][0-9a-fA-F]{8,16}", operand):
        return f"0x{operand[2:]}ull"
    if operand[0] in "-0123456789":
        return f"({operand.rstrip('U')}ull)"
    if "+" in operand:
        return f"({'+'.join(map(bits_of, operand.split('+')))})"
    return identifier(operand)


def items(operand: str) -> list[str]:
    """Split a vector or a list of arguments."""
    return [item.strip() for item in operand.strip("{}()").split(",") if item.strip()]


def width(kind: str) -> int:
    return 8 if kind == "pred" else int(kind.lstrip("bustf"))


def integer_type(kind: str) -> str:
    return ("s" if kind[0] == "s" else "u") + str(width(kind))


@dataclass(frozen=True)
class Instruction:
    """`add.rn.f32 d, a, b` has the `name` add, the `modifiers` rn and f32, and three `operands`."""

    name: str
    modifiers: list[str]
    operands: list[str]

    @property
    def types(self) -> list[str]:
        return [modifier for modifier in self.modifiers if _TYPE.fullmatch(modifier)]

    @property
    def type(self) -> str:
        return self.types[-1]

    @property
    def signed(self) -> bool:
        return self.type[0] == "s"

    def __contains__(self, modifier: str) -> bool:
        return modifier in self.modifiers

    def which(self, choices: Iterable[str]) -> str | None:
        return next((choice for choice in choices if choice in self), None)

    def bits(self, position: int) -> str:
        return bits_of(self.operands[position])

    def value(self, position: int, kind: str | None = None) -> str:
        """Spell an operand as a number of the instruction's type, or of `kind`."""
        kind, bits = kind or self.type, self.bits(position)
        if kind == "pred":
            return f"(!!{bits})"  # True may be written as -1.
        if kind[0] != "f":
            return f"(({integer_type(kind)}){bits})"
        return f"{kind}({self._flushed(bits, kind)})"

    @property
    def sources(self) -> list[str]:
        return [self.value(position) for position in range(1, len(self.operands))]

    def result(self, value: str, kind: str | None = None) -> str:
        """Spell the assignment of a number to the first operand."""
        kind = kind or self.type
        if kind[0] != "f":
            return f"{self.bits(0)} = ({integer_type(kind)})({value});"
        if "sat" in self:
            value = f"__builtin_fmin(__builtin_fmax({value}, 0), 1)"
        return f"{self.bits(0)} = {self._flushed(f'from_{kind}({value})', kind)};"

    def pointer(self, position: int, size: int) -> str:
        """Spell the checked address of `size` bytes that an operand in brackets gives."""
        address = bits_of(self.operands[position][1:-1])
        if "param" in self:
            return f"(void*){address}"
        shared = any(modifier.startswith("shared") for modifier in self.modifiers)
        return f"{'shared' if shared else 'global'}_address({address}, {size})"

    def _flushed(self, bits: str, kind: str) -> str:
        flushes = kind == "f32" and "ftz" in self and self.name != "fma"
        return f"flush_subnormal({bits})" if flushes else bits


Rule = Callable[[Instruction], str]
_ANY_TYPE: dict[str, Rule] = {}
_ON_FLOATS: dict[str, Rule] = {}
_ON_INTEGERS: dict[str, Rule] = {}


def _rule(table: dict[str, Rule], *names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        table.update(dict.fromkeys(names, rule))
        return rule

    return register


def translate(text: str) -> str:
    """Return the C for an instruction that has no guard."""
    head, *rest = text.split(None, 1)
    name, *modifiers = head.split(".")
    i = Instruction(name, modifiers, [each.strip() for each in _OPERAND.findall("".join(rest))])
    try:
        if name in _ANY_TYPE:
            return _ANY_TYPE[name](i)
        return (_ON_FLOATS if i.type[0] == "f" else _ON_INTEGERS)[name](i)
    except LookupError:
        raise NotImplementedError(f"The emulator lacks the PTX instruction {text!r}.") from None


# ---- Moving data


@_rule(_ANY_TYPE, "ld", "ldu", "st")
def _load_or_store(i: Instruction) -> str:
    storing = i.name == "st"
    registers = map(bits_of, elements := items(i.operands[storing]))
    pointer = i.pointer(not storing, len(elements) * width(i.type) // 8)
    form = "at[{n}] = {register};" if storing else "{register} = at[{n}];"
    moves = (form.format(n=n, register=register) for n, register in enumerate(registers))
    return f"{{ {integer_type(i.type)}* at = {pointer}; {' '.join(moves)} }}"


@_rule(_ANY_TYPE, "mov")
def _move(i: Instruction) -> str:
    target, source = i.operands
    if target[0] != "{" and source[0] != "{":
        return f"{i.bits(0)} = {'!!' * (i.type == 'pred')}{i.bits(1)};"
    parts = list(map(bits_of, items(target if target[0] == "{" else source)))
    size = width(i.type) // len(parts)
    if source[0] == "{":
        packed = (f"(u64)(u{size}){part} << {n * size}" for n, part in enumerate(parts))
        return i.result(" | ".join(packed))
    unpacked = (f"{part} = (u{size})(whole >> {n * size});" for n, part in enumerate(parts))
    return f"{{ const u64 whole = {i.bits(1)}; {' '.join(unpacked)} }}"


@_rule(_ANY_TYPE, "cvta")
def _convert_address(i: Instruction) -> str:
    base = "(u64)shared_memory" if "shared" in i else "0"
    return i.result(f"{i.value(1)} {'-' if 'to' in i else '+'} {base}")


@_rule(_ANY_TYPE, "cp")
def _copy_async(i: Instruction) -> str:
    if "commit_group" in i:
        return "commit_copies();"
    if "wait_group" in i:
        return f"await_copies({i.bits(0)});"
    target, source = (bits_of(operand[1:-1]) for operand in i.operands[:2])
    return f"copy_async({target}, {source}, {i.bits(2)}, {i.bits(-1)});"


@_rule(_ANY_TYPE, "atom", "red")
def _atomic(i: Instruction) -> str:
    """Only one thread runs at a time, so a load, an operation and a store are atomic."""
    target, address, *sources = i.operands if i.name == "atom" else ["_", *i.operands]
    operation = i.which(["add", "and", "or", "xor", "min", "max", "exch", "cas"]) or "unknown"
    step = Instruction(operation, [i.type], ["new", "old", *sources])
    if operation == "cas":
        update = step.result("{0} == {1} ? {2} : {0}".format(*step.sources))
    elif operation == "exch":
        update = step.result(step.value(2))
    else:
        update = translate(f"{operation}.{i.type} {', '.join(step.operands)}")
    old, new, size = step.bits(1), step.bits(0), width(i.type)
    pointer = replace(i, operands=[address]).pointer(0, size // 8)
    return (
        f"{{ u{size} *at = {pointer}, {old} = *at, {new}; {update} *at = {new};"
        f" {bits_of(target)} = {old}; }}"
    )


# ---- Control, and work across threads

_ANY_TYPE.update(
    bra=lambda i: f"goto {i.bits(0)};",
    ret=lambda i: "return;",
    exit=lambda i: "return;",
    trap=lambda i: 'fault("a trap");',
    selp=lambda i: f"{i.bits(0)} = {i.bits(3)} ? {i.bits(1)} : {i.bits(2)};",
    # Kernels never overlap here, and memory is always in order.
    **dict.fromkeys(["griddepcontrol", "membar", "fence"], lambda i: ";"),
)


@_rule(_ANY_TYPE, "call")
def _call(i: Instruction) -> str:
    """Results and arguments are both passed by address."""
    (function,) = (operand for operand in i.operands if operand[0] != "(")
    if function in ("__assertfail", "vprintf"):
        return 'fault("a failed assertion");'
    arguments = [item for operand in i.operands if operand[0] == "(" for item in items(operand)]
    return f"{identifier(function)}({', '.join(map(bits_of, arguments))});"


@_rule(_ANY_TYPE, "bar", "barrier")
def _barrier(i: Instruction) -> str:
    if "sync" not in i:
        raise LookupError
    return f"sync_warp({i.bits(0)});" if "warp" in i else "sync_block();"


@_rule(_ANY_TYPE, "shfl")
def _shuffle(i: Instruction) -> str:
    value, _, in_range = i.operands[0].partition("|")
    mode = f"SHUFFLE_{i.modifiers[1].upper()}"
    call = f"shuffle({mode}, {', '.join(i.sources)}, &found)"
    return f"{{ u8 found; {bits_of(value)} = {call}; {bits_of(in_range or '_')} = found; }}"


@_rule(_ANY_TYPE, "vote")
def _vote(i: Instruction) -> str:
    forms = {"ballot": "ballot({}, {})", "any": "!!ballot({}, {})", "all": "!ballot(!{}, {})"}
    return i.result(forms[i.modifiers[1]].format(i.bits(1), i.bits(2)))


@_rule(_ANY_TYPE, "mma")
def _matrix_product(i: Instruction) -> str:
    if not ("m16n8k8" in i and "tf32" in i):
        raise LookupError
    d, a, b, c = ([bits_of(item) for item in items(operand)] for operand in i.operands)
    arrays = (f"{name}[] = {{{', '.join(x)}}}" for name, x in zip("abc", (a, b, c), strict=True))
    results = (f"{register} = c[{n}];" for n, register in enumerate(d))
    return f"{{ u32 {', '.join(arrays)}; mma_tf32(c, a, b); {' '.join(results)} }}"


# ---- Comparisons and conversions


@_rule(_ANY_TYPE, "setp", "set")
def _compare(i: Instruction) -> str:
    a, b, test = i.value(1), i.value(2), i.modifiers[0]
    unordered = f"__builtin_isunordered({a}, {b})"
    if test in ("nan", "num"):
        holds = "!" * (test == "num") + unordered
    elif test.endswith("u"):
        holds = f"({unordered} || {a} {_COMPARISONS[test[:-1]]} {b})"
    elif test == "ne":
        holds = f"({a} < {b} || {a} > {b})"  # False for NaN, unlike C's.
    else:
        holds = f"({a} {_COMPARISONS[test]} {b})"
    join = i.which(["and", "or", "xor"])
    more = f" {_OPERATORS[join]} {i.bits(3)}" if join else ""
    if i.name == "set":
        return i.result(f"({holds}{more}) ? {1 if i.types[0][0] == 'f' else -1} : 0", i.types[0])
    first, _, second = i.operands[0].partition("|")
    return (
        f"{{ const u8 holds = {holds}, opposite = !holds{more}; {bits_of(first)} = holds{more};"
        f" {bits_of(second or '_')} = opposite; }}"
    )


@_rule(_ANY_TYPE, "cvt")
def _convert(i: Instruction) -> str:
    target, source = i.types
    if target == "tf32":
        return f"{i.bits(0)} = round_to_tf32({i.bits(1)});"
    value = i.value(1)
    whole = {"rni": "nearbyint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
    if mode := i.which(whole):
        value = f"__builtin_{whole[mode]}({value})"
    elif mode := i.which(_DIRECTIONS):
        value = f"directed_cvt_{target}(ROUND_{mode.upper()}, {value})"
    if target[0] == "f" or (source[0] != "f" and "sat" not in i):
        return i.result(value, target)
    size, kind = width(target), integer_type(target)
    low, high = (-(2 ** (size - 1)), 2 ** (size - 1) - 1) if kind[0] == "s" else (0, 2**size - 1)
    nan = 1 << size - 1 if size == 64 or source == "f64" else 0
    nan_, low_, high_ = (f"({kind}){number}ull" for number in (nan, low, high))
    saturated = f"x != x ? {nan_} : x <= {low}.0L ? {low_} : x >= {high}.0L ? {high_} : ({kind})x"
    return f"{{ const long double x = {value}; {i.result(saturated, target)} }}"


# ---- Floating-point arithmetic


def _math(function: str, i: Instruction, *arguments: str) -> str:
    return f"__builtin_{function}{'f' * (i.type != 'f64')}({', '.join(arguments)})"


@_rule(_ON_FLOATS, "add", "sub", "mul", "div", "fma", "mad")
def _float_arithmetic(i: Instruction) -> str:
    if mode := i.which(_DIRECTIONS):
        fused = {
            "add": "{}, 1, {}",
            "sub": "{}, -1, {}",
            "mul": "{}, {}, -0.0",
            "fma": "{}, {}, {}",
        }
        operands = i.sources[::-1] if i.name == "sub" else i.sources
        arguments = fused[i.name].format(*operands)
        return i.result(f"directed_fma_{i.type}(ROUND_{mode.upper()}, {arguments})")
    if i.name in ("fma", "mad"):
        return i.result(_math("fma", i, *i.sources))
    return i.result(f" {_OPERATORS[i.name]} ".join(i.sources))


@_rule(_ON_FLOATS, "min", "max")
def _float_extreme(i: Instruction) -> str:
    a, b = i.sources
    number = _math(f"f{i.name}", i, a, b)
    return i.result(f"{a} != {a} || {b} != {b} ? {a} + {b} : {number}" if "NaN" in i else number)


@_rule(_ON_FLOATS, "abs", "sqrt", "ex2", "lg2", "sin", "cos", "tanh")
def _float_function(i: Instruction) -> str:
    function = {"abs": "fabs", "ex2": "exp2", "lg2": "log2"}.get(i.name, i.name)
    return i.result(_math(function, i, i.value(1)))


_ON_FLOATS.update(
    neg=lambda i: i.result(f"-{i.value(1)}"),
    rcp=lambda i: i.result(f"1 / {i.value(1)}"),
    rsqrt=lambda i: i.result(f"1 / __builtin_sqrt({i.value(1)})"),
    copysign=lambda i: i.result(_math("copysign", i, i.value(2), i.value(1))),
)


# ---- Integer arithmetic

_INTEGER_FORMS = {
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "neg": "-{0}",
    "abs": "{0} < 0 ? -{0} : {0}",
    "min": "{0} < {1} ? {0} : {1}",
    "max": "{0} > {1} ? {0} : {1}",
    "prmt": "permute_bytes({0}, {1}, {2})",
    "bfi": "insert_bits({0}, {1}, {2}, {3})",
    "bfe": "extract_bits({0}, {1}, {2}, {signed})",
    "brev": "reverse_bits({0}, {width})",
    "popc": "__builtin_popcountll({0})",
    "clz": "{0} ? __builtin_clzll({0}) - 64 + {width} : {width}",
    # A GPU does not trap on either of these, as the host would.
    "div": "!{1} ? -1 : {signed} && {1} == -1 ? -{0} : {0} / {1}",
    "rem": "!{1} ? -1 : {signed} && {1} == -1 ? 0 : {0} % {1}",
}


@_rule(_ON_INTEGERS, *_INTEGER_FORMS)
def _integer_form(i: Instruction) -> str:
    form = _INTEGER_FORMS[i.name]
    return i.result(form.format(*i.sources, width=width(i.type), signed=int(i.signed)))


@_rule(_ON_INTEGERS, "not")
def _not(i: Instruction) -> str:
    return i.result(("!" if i.type == "pred" else "~") + i.value(1))


@_rule(_ON_INTEGERS, "add", "sub", "mul", "mad", "addc", "subc", "madc")
def _integer_arithmetic(i: Instruction) -> str:
    size, sources = width(i.type), i.sources
    double = f"{integer_type(i.type)[0]}{2 * size}"
    if "wide" in i:
        addend = i.value(3, double) if i.name == "mad" else "0"
        return i.result(f"({double}){sources[0]} * {sources[1]} + {addend}", double)
    if i.name.startswith("m"):
        a, b, *addends = sources
        product = f"(({double}){a} * {b} >> {size})" if "hi" in i else f"((u64){a} * {b})"
        sources = [product, *addends]
    operator = " - " if i.name.startswith("sub") else " + "
    if "cc" not in i and not i.name.endswith("c"):
        return i.result(operator.join(sources))
    terms = [f"(u128)(u{size}){source}" for source in sources] + ["carry"] * i.name.endswith("c")
    carry = f"carry = total >> {size} & 1;" * ("cc" in i)
    return f"{{ const u128 total = {operator.join(terms)}; {i.result('total')} {carry} }}"


@_rule(_ON_INTEGERS, "shl", "shr")
def _shift(i: Instruction) -> str:
    value, count, size = i.value(1), i.value(2, "u32"), width(i.type)
    if i.name == "shr" and i.signed:
        return i.result(f"{value} >> ({count} < {size} ? {count} : {size - 1})")
    return i.result(f"{count} < {size} ? {value} {'<<' if i.name == 'shl' else '>>'} {count} : 0")


@_rule(_ON_INTEGERS, "shf")
def _funnel_shift(i: Instruction) -> str:
    low, high, count = i.sources
    count = f"({count} % 32)" if "wrap" in i else f"({count} < 32 ? {count} : 32)"
    both = f"((u64){high} << 32 | {low})"
    return i.result(f"{both} << {count} >> 32" if "l" in i else f"{both} >> {count}")


@_rule(_ON_INTEGERS, "bfind")
def _highest_bit(i: Instruction) -> str:
    if i.signed:
        raise LookupError
    zeros = f"__builtin_clzll({i.value(1)})"
    found = f"{zeros} - {64 - width(i.type)}" if "shiftamt" in i else f"63 - {zeros}"
    return i.result(f"{i.value(1)} ? {found} : -1", "u32")


@_rule(_ON_INTEGERS, "dp2a", "dp4a")
def _dot_product(i: Instruction) -> str:
    a, b, total = i.sources
    count = int(i.name[2])
    left, right, size = i.types[0][0], i.types[1][0], 32 // count
    terms = (
        f"(s64)({left}{size})({a} >> {size * n}) * ({right}8)({b} >> {8 * (n + 2 * ('hi' in i))})"
        for n in range(count)
    )
    return i.result(" + ".join([total, *terms]))
