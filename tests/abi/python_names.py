"""Prints the public names of the Python package, with the members of its classes and its functions' parameters."""

import ast
import importlib
import inspect
from pathlib import Path

import keyway

PACKAGE = Path(keyway.__file__).parent
# PyTorch's users import these, for all their underscores.
AS_IN_PYTORCH = (
    "keyway._subclasses",
    "keyway._subclasses.fake_tensor",
    "keyway.utils._python_dispatch",
    "keyway.utils._pytree",
)


def is_offered(value):
    return not inspect.ismodule(value) and (getattr(value, "__module__", None) or "").startswith("keyway")


def names_under(name, value):
    yield name
    if inspect.isfunction(function := inspect.unwrap(value, stop=inspect.isfunction)):
        yield from (
            f"{name}({parameter})" for parameter in inspect.signature(function, follow_wrapped=False).parameters
        )
    elif inspect.isclass(value):
        inherited = {
            member for base in value.__mro__ if not base.__module__.startswith("keyway") for member in dir(base)
        }
        yield from (f"{name}.{member}" for member in set(dir(value)) - inherited if not member.startswith("_"))


def imported_for_own_use(module):
    """A module offers what it imports as `x as x`, or does not use itself."""
    if module is keyway or hasattr(module, "__all__"):
        return set()
    nodes = list(ast.walk(ast.parse(Path(module.__file__).read_text())))
    imported = {node.asname or node.name for node in nodes if isinstance(node, ast.alias) and node.asname != node.name}
    return imported & {node.id for node in nodes if isinstance(node, ast.Name)}


def names_of_module(name):
    module = importlib.import_module(name)
    for member in set(getattr(module, "__all__", dir(module))) - imported_for_own_use(module):
        if not member.startswith("_") and is_offered(value := getattr(module, member)):
            yield from names_under(f"{name}.{member}", value)


def names_of_bridge():
    """It cannot be imported without PyTorch."""
    for statement in ast.parse((PACKAGE / "torch/__init__.py").read_text()).body:
        if ast.unparse(statement).startswith("__all__ = "):
            yield from (f"keyway.torch.{name}" for name in ast.literal_eval(statement.value))


def all_names():
    for path in PACKAGE.rglob("*.py"):
        name = ".".join(["keyway", *path.relative_to(PACKAGE).with_suffix("").parts]).removesuffix(".__init__")
        if name == "keyway.torch":
            yield from names_of_bridge()
        elif "._" not in name or name in AS_IN_PYTORCH:
            yield from names_of_module(name)


print("\n".join(all_names()))
