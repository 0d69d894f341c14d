"""Hashes the code of a plug-in model, so that runs of different code have different identities.

The hash covers the loaded bytecode: a notebook has no source file, and a file can be edited after its import. It
follows the functions, classes and modules that the factory refers to, and stops at installed libraries.
"""

import argparse
import bisect
import contextlib
import dis
import functools
import importlib.util
import logging
import sys
import types
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from hoi_pipeline import plugins
from hoi_pipeline.data.io.files import hash_values
from hoi_pipeline.errors import InputError
from hoi_pipeline.training.models.registry import is_built_in_model

_CONSTANT_TYPES = (type(None), int, float, complex, str, bytes, range, PurePath)
_IGNORED_OPERATIONS = ("NOP", "PUSH_NULL", "EXTENDED_ARG")
_CLASS_METADATA = ("__module__", "__qualname__", "__doc__", "__firstlineno__")
_LIBRARY_DIRECTORIES = {"site-packages", "dist-packages"}


@dataclass(frozen=True, slots=True)
class ModelCode:
    """Stored as `model_code` in run.json.

    Attributes:
        code: a hash of the bytecode and of the constants that it refers to.
        state: a hash of the mutable objects that it refers to, such as a dict of hyperparameters.
        python: the interpreter's bytecode tag. Hashes of two Python versions are not comparable.
    """

    code: str
    state: str
    python: str


def hash_model_code(model_name: str) -> ModelCode | None:
    """Return None for a built-in model, and for a name that is not registered."""
    factory = None if is_built_in_model(model_name) else plugins.find_plugin("model", model_name)
    if factory is None:
        return None
    collector = _CodeCollector(factory)
    collector.visit(factory, collector.code)
    return ModelCode(hash_values(collector.code), hash_values(collector.state), sys.implementation.cache_tag)


def check_model_code(model_name: str, stored_code: ModelCode, run_directory: Path) -> None:
    """Raise `InputError` if the registered model's code is not the code that the run was trained with."""
    current_code = hash_model_code(model_name)
    if current_code is None or current_code == stored_code:
        return
    if current_code.python == stored_code.python and current_code.code != stored_code.code:
        raise InputError(
            f"The code of the model {model_name!r} has changed since {run_directory} was trained, so its weights "
            "no longer apply. Restore that code, or train again."
        )
    logging.getLogger("hoi_pipeline").warning(
        "The model %r runs with a different Python version or global state than when %s was trained.",
        model_name,
        run_directory,
    )


def _list_instructions(code: types.CodeType) -> list[dis.Instruction]:
    """Omit the instructions that depend on the layout of the source rather than on its meaning."""
    instructions: list[dis.Instruction] = []
    for instruction in dis.get_instructions(code):
        if instruction.opname == "STORE_NAME" and instruction.argval in _CLASS_METADATA:
            instructions.pop()
        elif instruction.opname not in _IGNORED_OPERATIONS:
            instructions.append(instruction)
    return instructions


def _iterate_code_objects(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _iterate_code_objects(constant)


def _describe_bytecode(code: types.CodeType) -> Iterator[str]:
    instructions = _list_instructions(code)
    offsets = [instruction.offset for instruction in instructions]
    yield repr(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
    for instruction in instructions:
        argument = instruction.argval
        if instruction.opcode in dis.hasjrel:
            argument = bisect.bisect_left(offsets, argument)
        elif isinstance(argument, types.CodeType):
            argument = argument.co_name
        elif isinstance(argument, frozenset):
            argument = sorted(map(repr, argument))
        yield f"{instruction.opname} {argument!r}"


def _get_package_name(module_name: str | None) -> str:
    return (module_name or "__main__").partition(".")[0]


@functools.cache
def _is_library(package_name: str) -> bool:
    if package_name in sys.stdlib_module_names or package_name == "hoi_pipeline":
        return True
    if package_name == "__main__":
        return False
    if package_name in sys.modules:
        origin = getattr(sys.modules[package_name], "__file__", None)
    else:
        spec = importlib.util.find_spec(package_name)
        origin = spec.origin if spec else None
    return not _LIBRARY_DIRECTORIES.isdisjoint(Path(origin or "").parts)


class _CodeCollector:
    """Traverses the objects that a factory refers to, and appends a description of each to `code` or `state`."""

    def __init__(self, factory: Any) -> None:
        while isinstance(factory, functools.partial):
            factory = factory.func
        self.plugin_package = _get_package_name(getattr(factory, "__module__", None))
        self.code: list[str] = []
        self.state: list[str] = []
        # Holds each visited object, so that its id is not reused.
        self._visited: dict[tuple[int, tuple[str, ...]], tuple[int, object]] = {}

    def _is_user_module(self, module_name: str | None) -> bool:
        package_name = _get_package_name(module_name)
        return package_name == self.plugin_package or not _is_library(package_name)

    def visit(self, value: Any, output: list[str], attribute_names: tuple[str, ...] = ()) -> None:
        """If `value` is a module, only its `attribute_names` are followed."""
        if isinstance(value, _CONSTANT_TYPES):
            output.append(repr(value))
        elif isinstance(value, tuple):
            output.append(f"tuple {len(value)}")
            for item in value:
                self.visit(item, output)
        elif isinstance(value, types.ModuleType):
            if self._mark_visited(value, output, attribute_names):
                self._visit_module(value, output, attribute_names)
        elif self._mark_visited(value, output):
            self._visit_object(value, output)

    def _mark_visited(self, value: object, output: list[str], attribute_names: tuple[str, ...] = ()) -> bool:
        """Return whether this is the first visit."""
        key = (id(value), attribute_names)
        if key in self._visited:
            output.append("reference")
            self.state.append(str(self._visited[key][0]))
            return False
        self._visited[key] = (len(self._visited), value)
        return True

    def _visit_object(self, value: Any, output: list[str]) -> None:
        if isinstance(value, types.FunctionType) and self._is_user_module(value.__globals__.get("__name__")):
            self._visit_function(value, output)
        elif isinstance(value, type) and self._is_user_module(value.__module__):
            self._visit_class(value, output)
        elif isinstance(value, functools.partial):
            self.visit((value.func, value.args, tuple(sorted(value.keywords.items()))), output)
        elif isinstance(value, types.MethodType):
            self.visit((value.__func__, value.__self__), output)
        elif isinstance(value, property):
            self.visit((value.fget, value.fset), output)
        elif isinstance(value, functools.cached_property):
            self.visit(value.func, output)
        elif isinstance(value, classmethod) or (callable(value) and hasattr(value, "__wrapped__")):
            self.visit(value.__wrapped__, output)
        elif isinstance(value, type | types.FunctionType | types.BuiltinFunctionType):
            output.append(value.__name__)
        else:
            self.visit(type(value), output)
            self._visit_state(value)

    def _visit_state(self, value: Any) -> None:
        is_namespace = isinstance(value, types.SimpleNamespace | argparse.Namespace)
        if isinstance(value, Mapping):
            self.visit(tuple(value.items()), self.state)
        elif isinstance(value, list):
            self.visit(tuple(value), self.state)
        elif isinstance(value, set | frozenset):
            self.visit(tuple(sorted(value, key=repr)), self.state)
        elif isinstance(value, np.ndarray) or hasattr(type(value), "tolist"):
            self.state.append(hash_values(repr(value.tolist())))
        elif hasattr(value, "__dict__") and (is_namespace or self._is_user_module(type(value).__module__)):
            self.visit(tuple(vars(value).items()), self.state)
        elif " at 0x" not in repr(value):
            self.state.append(repr(value))

    def _visit_module(self, module: types.ModuleType, output: list[str], attribute_names: tuple[str, ...]) -> None:
        if not self._is_user_module(module.__name__):
            output.append(module.__name__)
            return
        for name in attribute_names:
            if name in vars(module) and not name.startswith("__"):
                self.visit(vars(module)[name], output, attribute_names)

    def _visit_class(self, user_class: type, output: list[str]) -> None:
        self.visit(user_class.__bases__, output)
        for name, attribute in sorted(vars(user_class).items()):
            is_method = isinstance(attribute, types.FunctionType) and not name.startswith("__annotate")
            if is_method or not name.startswith(("__", "_abc_")):
                output.append(name)
                self.visit(attribute, output)

    def _visit_function(self, function: types.FunctionType, output: list[str]) -> None:
        code_objects = list(_iterate_code_objects(function.__code__))
        names = tuple(name for code in code_objects for name in code.co_names)
        references = [function.__defaults__, tuple(sorted((function.__kwdefaults__ or {}).items()))]
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # The cell is empty.
                references.append(cell.cell_contents)
        for code in code_objects:
            output.extend(_describe_bytecode(code))
            references.extend(self._iterate_globals(code, function.__globals__))
        for reference in references:
            self.visit(reference, output, names)

    def _iterate_globals(self, code: types.CodeType, namespace: dict[str, Any]) -> Iterator[Any]:
        """Yield the global variables that `code` reads, and the user modules that it imports."""
        instructions = _list_instructions(code)
        for index, instruction in enumerate(instructions):
            name = instruction.argval
            if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                if name in namespace and not name.startswith("__"):
                    yield namespace[name]
            elif instruction.opname == "IMPORT_NAME":
                level = instructions[index - 2].argval
                from_names = instructions[index - 1].argval
                if level or self._is_user_module(name):
                    with contextlib.suppress(ImportError):  # An optional dependency is absent.
                        yield __import__(name, namespace, None, from_names or (), level)
