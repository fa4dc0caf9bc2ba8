#!/usr/bin/env python3
"""Turn files of operator schemas into typed C wrappers, or into a C table for kw_define.

A line is a schema, then optionally `  # ` and its tags. Some tags are for this script alone:
  primary   the wrapper is named without the overload: kw_add, not kw_add_tensor
  +inplace  also declares the in-place variant
  +out      also declares the out= variant, which gets no wrapper; +out=OVERLOAD:NAME,... if those are not the usual
  internal  the installed header has no wrapper for it
  public    it has one, named without the leading underscore that would make it internal: kw_nnz
  unwrapped no header has one
An operator with defaults gets two wrappers: kw_add takes the required arguments, kw_add_ex all of them.
"""

import argparse
import json
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

# A schema type -> its C type, and the function that makes a kw_value of it.
C_TYPES = {
    "Tensor": ("kw_tensor *", "kw_tensor_value"),
    "Tensor[]": ("kw_tensors ", "kw_tensors_value"),
    "int": ("int64_t ", "kw_int"),
    "float": ("double ", "kw_float"),
    "bool": ("bool ", "kw_bool"),
    "int[]": ("kw_ints ", "kw_ints_value"),
    "bool[]": ("kw_ints ", "kw_ints_value"),
    "float[]": ("kw_floats ", "kw_floats_value"),
    "Any[]": ("kw_values ", "kw_list_value"),
    "Scalar[]": ("kw_values ", "kw_list_value"),
    "str[]": ("kw_values ", "kw_list_value"),
    "str": ("const char *", "kw_string_value"),
    "ScalarType": ("kw_dtype ", "kw_dtype_value"),
    "Layout": ("kw_layout ", "kw_layout_value"),
    "MemoryFormat": ("kw_memory_format ", "kw_memory_format_value"),
    "Device": ("kw_device ", "kw_device_value"),
    "Generator": ("kw_object *", "kw_object_value"),
    "Graph": ("struct kw_graph *", "kw_object_value"),
}
BOXED = ("kw_value ", "")
SYNONYMS = {"SymInt": "int", "SymFloat": "float", "SymBool": "bool", "Dimname": "str"}
SCRIPT_TAGS = {"primary", "internal", "public", "unwrapped"}
# A variant is derived from its operator, whatever that is made of, and aliases only what it writes. Layers take it
# apart, but vmap can pass on one that works along a dimension.
NOT_FOR_VARIANTS = r"same_as=|may_alias=|factory|autocast=|batch=(?!dims)|linear|(added_)?product|picks_elements"
OPTIONS = r"ScalarType\? dtype=\w+, Layout\? layout=None, Device\? device=None, bool\? pin_memory=None,? ?"
# Those that PyTorch marks as private, steps of derivatives, and arithmetic on sizes.
INTERNAL_NAMES = r"aten::(_|sym_)|\w+::\w+_backward|sym::"
TYPE_NAMES = {"kw_values"}  # A wrapper cannot have a type's name: aten::values is kw_values_of.
RESERVED = {"s", "op", "args", "results", "complex", "signed", "new", "class", "operator", "default"}

# A result type -> its C type, and the statement that returns it.
RESULTS = {
    "Tensor": ("kw_tensor *", "return kw_ok(s) ? results[0].tensor : kw_placeholder();"),
    "Tensor[]": ("kw_tensors ", "kw_tensors list = {results[0].tensors, results[0].n};\n    return list;"),
    "Any[]": ("kw_values ", "kw_values list = {results[0].list, results[0].n};\n    return list;"),
    "int": ("int64_t ", "return kw_ok(s) ? results[0].i : 1;"),
    "bool": ("bool ", "return results[0].i != 0;"),
    "float": ("double ", "return results[0].f;"),
}

HEADER_COMMENT = """\
/* Typed wrappers, generated from the operators' schemas. Each does what PyTorch's operator of that name does, and the
 * scope owns its results. kw_NAME takes the required arguments, and kw_NAME_ex all of them. None is NULL, a KW_NO_
 * constant, KW_NONE_INTS or kw_none(). kw_invoke calls an operator that has no wrapper. */
"""


@dataclass(frozen=True)
class Param:
    type: str  # Without aliases, lengths and question marks: "int[]".
    optional: bool
    length: int
    name: str
    default: str | None

    @staticmethod
    def parse(text: str) -> "Param":
        declaration, has_default, default = text.partition("=")
        written, _, name = re.sub(r"\(.*?\)", "", declaration).strip().partition(" ")
        base = re.split(r"[?\[]", written)[0]
        length = re.search(r"\[(\d+)\]", written)
        return Param(
            type=SYNONYMS.get(base, base) + "[]" * written.count("["),
            optional=written.endswith("?"),
            length=int(length[1]) if length else 0,
            name=name + "_" * (name in RESERVED),
            default=default if has_default else None,
        )

    @property
    def c_type(self) -> tuple[str, str]:
        has_no_null = self.type in ("int", "float", "bool")
        return BOXED if self.optional and has_no_null else C_TYPES.get(self.type, BOXED)

    def default_value(self) -> tuple[str, str]:
        """A declaration that the default needs, if any, and its kw_value."""
        text = {"True": "true", "False": "false", "[]": ""}.get(self.default or "", self.default or "")
        if text == "None":
            return "", "kw_none()"
        if self.type == "int[]":
            if not text:
                return "", "kw_pointing(KW_TAG_INTS, NULL, 0)"
            items = text[1:-1].split(",") if text.startswith("[") else [text] * max(self.length, 1)
            return (
                f"static const int64_t {self.name}[] = {{{','.join(items)}}};",
                f"kw_pointing(KW_TAG_INTS, {self.name}, {len(items)})",
            )
        if self.type == "Scalar":
            return "", f"kw_int({text})" if re.fullmatch(r"-?\d+", text) else f"kw_float({text})"
        c_type, make = C_TYPES[self.type]
        return "", f"{make}(({c_type.strip()}){text})"


def split_params(text: str) -> list[Param]:
    items = re.findall(r'(?:[^,("\[]|\(.*?\)|".*?"|\[.*?\])+', text)
    return [Param.parse(item.strip()) for item in items if item.strip() != "*"]


@dataclass(frozen=True)
class Operator:
    schema: str
    tags: tuple[str, ...]

    @property
    def name(self) -> str:
        return self.schema.partition("(")[0]

    @property
    def is_public(self) -> bool:
        return "public" in self.tags or not ("internal" in self.tags or re.match(INTERNAL_NAMES, self.name))

    @property
    def c_name(self) -> str:
        namespace, _, name = self.name.partition("::")
        base, _, overload = name.partition(".")
        base = base.lstrip("_") if "public" in self.tags else base
        words = [namespace.strip("_") * (namespace != "aten"), base, overload * ("primary" not in self.tags)]
        name = "_".join(["kw", *filter(None, words)]).lower()
        return name + "_of" * (name in TYPE_NAMES)

    def signature(self) -> tuple[list[Param], list[Param]]:
        args, _, results = self.schema.partition("(")[2].rpartition(") -> ")
        return split_params(args), split_params(results[1:-1] if results.startswith("(") else results)

    def in_place(self) -> "Operator":
        schema = re.sub(r"^(\w+::\w+)(.*?)\(Tensor", r"\1_\2(Tensor(a!)", self.schema, count=1)
        return Operator(re.sub(r"Tensor\[\]\(a!\)$", "()", schema + "(a!)"), self.variant_tags())

    def variant_tags(self) -> tuple[str, ...]:
        return tuple(tag for tag in self.tags if not re.match(NOT_FOR_VARIANTS, tag))

    def out(self, names: str) -> "Operator":
        base, _, own = self.name.partition(".")
        overload, _, listed = names.partition(":")
        args, _, results = self.schema.partition("(")[2].rpartition(") -> ")
        result_names = [each.name for each in self.signature()[1]]
        out_names = listed.split(",") if listed else result_names if len(result_names) > 1 else ["out"]
        types = [f"Tensor({letter}!)" for letter in "abcde"[: len(out_names)]]
        given = re.sub(OPTIONS, "", args).rstrip(", ") + ("" if "*" in args else ", *")
        outs = ", ".join(f"{type} {name}" for type, name in zip(types, out_names, strict=True))
        returned = ", ".join(f"{type} {name}".strip() for type, name in zip(types, result_names, strict=True))
        returned = f"({returned})" if results.startswith("(") else returned
        overload = overload or (f"{own}_out" if own else "out")
        return Operator(f"{base}.{overload}({given}, {outs}) -> {returned}", (*self.variant_tags(), "unwrapped"))


def read_line(line: str) -> Iterator[Operator]:
    schema, _, tags = line.partition("  # ")
    operator = Operator(schema.strip(), tuple(tag for tag in tags.split() if not tag.startswith("+")))
    yield operator
    for tag in tags.split():
        if tag.startswith("+"):
            yield operator.in_place() if tag == "+inplace" else operator.out(tag.partition("=")[2])


def read_operators(paths: list[Path]) -> list[Operator]:
    lines = [line for path in paths for line in path.read_text().splitlines() if line.strip() and line[0] != "#"]
    operators = [operator for line in lines for operator in read_line(line)]
    names = {operator.name for operator in operators}
    for operator in operators:
        for tag in operator.tags:
            if tag.startswith("same_as=") and f"aten::{tag.partition('=')[2]}" not in names:
                sys.exit(f"{operator.name} has the tag {tag}, but there is no such operator")
    return operators


def result_code(results: list[Param]) -> tuple[str, str]:
    if not results:
        return "void ", ""
    if len(results) == 1:
        return RESULTS.get(results[0].type, ("kw_value ", "return results[0];"))
    if len(results) <= 4 and all(result.type == "Tensor" for result in results):
        items = [f"kw_ok(s) ? results[{i}].tensor : kw_placeholder()" for i in range(len(results))]
        return "kw_tuple ", f"kw_tuple tuple = {{{{{', '.join(items)}}}}};\n    return tuple;"
    return "kw_values ", (
        f"kw_value held = kw_hold(s, kw_pointing(KW_TAG_LIST, results, {len(results)}));\n"
        "    kw_values list = {held.list, held.n};\n    return list;"
    )


def wrapper(operator: Operator, name: str, with_defaults: bool) -> str:
    args, results = operator.signature()
    params, body, values = ["kw_scope *s"], ["static const kw_op *op;"], []
    for arg in args:
        if with_defaults or arg.default is None:
            c_type, make = arg.c_type
            params.append(c_type + arg.name)
            values.append(f"{make}({arg.name})")
        else:
            declaration, value = arg.default_value()
            body.append(declaration)
            values.append(value)
    result_type, give_result = result_code(results)
    body += [
        f"const kw_value args[] = {{{', '.join(values) or 'kw_none()'}}};",
        f"kw_value results[{max(len(results), 1)}];",
        f'kw_dispatch(s, kw_op_cached(s, &op, "{operator.name}"), args, {len(args)}, results, {len(results)});',
        give_result,
    ]
    lines = "".join(f"    {line}\n" for line in body if line)
    return f"static inline {result_type}{name}({', '.join(params)}) {{\n{lines}}}\n"


def header(operators: list[Operator]) -> Iterator[str]:
    yield HEADER_COMMENT + "#pragma once\n"
    yield "#include <keyway/op.h>\n#include <keyway/tensor.h>\n\nstruct kw_graph;\n"
    owners: dict[str, str] = {}
    names = {operator.name for operator in operators}
    for operator in (each for each in operators if "unwrapped" not in each.tags):
        if operator.c_name in owners:
            sys.exit(f"{owners[operator.c_name]} and {operator.name} would both be {operator.c_name}")
        owners[operator.c_name] = operator.name
        yield f"/* {operator.schema} */"
        yield wrapper(operator, operator.c_name, with_defaults=False)
        is_free = f"{operator.name}_ex" not in names  # torch.linalg has operators that are named so.
        if is_free and any(arg.default is not None for arg in operator.signature()[0]):
            yield wrapper(operator, operator.c_name + "_ex", with_defaults=True)


def table(operators: list[Operator]) -> Iterator[str]:
    yield "/* Rows of {schema, tags}, generated from the operators' schemas. */"
    for operator in operators:
        tags = " ".join(tag for tag in operator.tags if tag not in SCRIPT_TAGS)
        yield f"{{{json.dumps(operator.schema)}, {json.dumps(tags)}}},"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kind", choices=["header", "public-header", "table"])
    parser.add_argument("schemas", nargs="+", type=Path)
    args = parser.parse_args()
    operators = [op for op in read_operators(args.schemas) if op.is_public or args.kind != "public-header"]
    write = table if args.kind == "table" else header
    print("\n".join(write(operators)))


if __name__ == "__main__":
    main()
