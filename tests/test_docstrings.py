"""Public docstrings document their parameters, return values and exceptions."""

import ast
import inspect
import re
import textwrap

import keras

import keras_osr

KERAS_BASES = (keras.Model, keras.Loss, keras.Metric, keras.callbacks.Callback)


def is_project_code(value):
    return str(getattr(value, "__module__", "")).startswith("keras_osr")


def iterate_public_objects():
    members = [getattr(keras_osr, name) for name in keras_osr.__all__]
    for package in [keras_osr, *filter(inspect.ismodule, members)]:
        yield from filter(is_project_code, (getattr(package, name) for name in package.__all__))


def is_keras_hook(cls, name):
    return any(issubclass(cls, b) and hasattr(b, name) for b in (keras.Layer, *KERAS_BASES))


def iterate_documented_callables():
    """Yields each public callable with its docstring. A class documents its constructor."""
    objects = list(iterate_public_objects())
    for value in objects:
        if inspect.isfunction(value):
            yield value, value.__doc__
        elif inspect.isclass(value):
            # A constructor that is inherited from a public class is checked on that class.
            is_inherited = any(
                b in objects and b.__init__ is value.__init__ for b in value.__mro__[1:]
            )
            if is_project_code(value.__init__) and not is_inherited:
                yield value.__init__, value.__doc__
            for name, method in inspect.getmembers(value, inspect.isroutine):
                if is_project_code(method) and name[0] != "_" and not is_keras_hook(value, name):
                    yield method, inspect.getdoc(method)


def list_omissions(function, docstring):
    sections = dict(re.findall(r"^(\w+):\n((?: .*\n?|\n)*)", inspect.cleandoc(docstring), re.M))
    signature = inspect.signature(function)
    # Dataclasses generate their constructor, and document its parameters as attributes.
    is_generated = inspect.unwrap(function).__code__.co_filename == "<string>"
    entries = sections.get("Args", "") + is_generated * sections.get("Attributes", "")
    documented = {"self", *re.findall(r"^    \**(\w+):", entries, re.M)}
    omissions = [name for name in signature.parameters if name not in documented and name[0] != "_"]
    returns_value = signature.return_annotation not in (None, "None", signature.empty)
    if returns_value and not sections.keys() & {"Returns", "Yields"}:
        omissions.append("Returns")
    if not is_generated and "Raises" not in sections:
        nodes = ast.walk(ast.parse(textwrap.dedent(inspect.getsource(function))))
        statements = [ast.unparse(node) for node in nodes if isinstance(node, ast.Raise)]
        if set(statements) - {"raise NotImplementedError"}:  # That one marks an abstract method.
            omissions.append("Raises")
    if docstring.count(">>>") != sections.get("Examples", "").count(">>>"):
        omissions.append("Examples")
    return omissions


def test_public_docstrings_have_all_sections():
    omissions = {
        f"{function.__module__}.{function.__qualname__}": missing
        for function, docstring in iterate_documented_callables()
        if (missing := list_omissions(function, docstring or ""))
    }
    assert not omissions, "\n".join(f"{name}: {missing}" for name, missing in omissions.items())
