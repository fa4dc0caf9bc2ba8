#!/usr/bin/env python3
"""Turn files of operator schemas into the type stub of the Python package's functions and methods."""

import collections
import keyword
import re
import sys
from pathlib import Path

HEAD = """# mypy: disable-error-code="overload-cannot-match,overload-overlap,misc,override"
import builtins
from collections.abc import Sequence
from typing import Any, overload

from . import _C
from ._tensor import Tensor

_Number = builtins.complex
"""

# A schema's type -> that of an argument, and that of a result.
TYPES = {
    "Tensor": ("Tensor | _Number", "Tensor"),
    "Scalar": ("Tensor | _Number", "Any"),
    "int": ("builtins.int", "builtins.int"),
    "float": ("builtins.float", "builtins.float"),
    "bool": ("builtins.bool", "builtins.bool"),
    "str": ("builtins.str", "builtins.str"),
}


def annotation(written: str, is_result: bool = False) -> str:
    item = TYPES.get(re.split(r"[?\[]", written)[0].replace("SymInt", "int"), ("Any", "Any"))[is_result]
    if "[" in written and is_result:
        return f"tuple[{item}, ...]"
    if "[" in written:
        item = f"Sequence[{item}{' | None' * ('?[' in written)}]" + f" | {item}" * ("[]" not in written)
    return item + " | None" * written.endswith("?")


def parameter(text: str) -> str:
    if text == "*":
        return text
    written, _, name = text.partition("=")[0].partition(" ")
    name = "input" if name == "self" else name + "_" * keyword.iskeyword(name)
    return f"{name}: {annotation(written)}" + " = ..." * ("=" in text)


def signatures(arguments: list[str], results: str, is_method: bool) -> list[str]:
    """One, and another for sizes that may be spelled out, as in x.view(2, 3)."""
    parameters = [parameter(text) for text in arguments] + ["requires_grad: builtins.bool = ..."] * (
        "bool? pin_memory=None" in arguments
    )
    types = [annotation(text.split(" ")[0], True) for text in results.strip("()").split(", ") if text]
    result = f"tuple[{', '.join(types)}]" if len(types) > 1 else "".join(types) or "None"
    if is_method:
        parameters[0] = "self"
    forms = [parameters]
    at = int(bool(arguments) and arguments[0].startswith("Tensor "))
    if re.match(r"(SymInt|int)\[", "".join(arguments[at : at + 1])) and arguments[at + 1 : at + 2] in ([], ["*"]):
        forms.append([*parameters[:at], "*sizes: builtins.int", *parameters[at + 2 :]])
    return [f"({', '.join(form)}) -> {result}" for form in forms]


def definitions(overloads: dict[str, list[str]], indent: str) -> str:
    lines = []
    for name, forms in overloads.items():
        for form in dict.fromkeys(forms):
            lines += [f"{indent}@overload"] * (len(set(forms)) > 1) + [f"{indent}def {name}{form}: ..."]
    return "\n".join(lines)


def main() -> None:
    functions: dict[str, list[str]] = collections.defaultdict(list)
    methods: dict[str, list[str]] = collections.defaultdict(list)
    for line in (line for path in sys.argv[1:] for line in Path(path).read_text().splitlines()):
        found = re.match(
            r"aten::([a-z]\w*)[.\w]*\((.*)\) -> (.*?)(?:  # (.*))?$", re.sub(r"(?<=Tensor)\(.*?\)", "", line)
        )
        if not found or re.match(r"sym_|lift_fresh|\w+_backward", found[1]):
            continue
        arguments = [text for text in re.split(r", (?=[A-Za-z*])", found[2]) if text]
        for name in [found[1]] + [found[1] + "_"] * ("+inplace" in (found[4] or "")):
            if name != "random":  # That is a module.
                functions[name] += signatures(arguments, found[3], False)
            if arguments[:1] == ["Tensor self"]:
                methods[name] += signatures(arguments, found[3], True)
    for special in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor"):
        methods[f"__{special}__"] = methods[f"__r{special}__"] = ["(self, other: Any) -> Tensor"]
    for special in ("eq", "ne", "lt", "le", "gt", "ge"):
        methods[f"__{special}__"] = ["(self, other: Any) -> Tensor"]
    for special in ("neg", "abs", "invert"):
        methods[f"__{special}__"] = ["(self) -> Tensor"]
    print(HEAD, "class _Methods(_C.TensorBase):", "    def __getattr__(self, name: builtins.str) -> Any: ...", sep="\n")
    print(definitions(methods, "    "), "", definitions(functions, ""), sep="\n")


if __name__ == "__main__":
    main()
