"""A griffe extension that gives the API reference the docstrings which the source states once."""

import inspect

import griffe


class SharedDocstrings(griffe.Extension):
    def on_class(self, *, cls, **_):
        """`Conv2D` is described as "`Conv` over ...", so add what `Conv` says."""
        for base in cls.mro():
            if (
                cls.docstring
                and base.docstring
                and cls.docstring.value.startswith(f"`{base.name}`")
            ):
                cls.docstring.value += f"\n\n{base.docstring.value}"

    def on_function(self, *, func, **_):
        """A method that overrides another has that one's description."""
        for base in func.parent.mro() if func.parent.is_class else []:
            if not func.docstring and func.name in base.members and func.name != "__init__":
                func.docstring = base.members[func.name].docstring

    def on_attribute(self, *, attr, **_):
        """What is made by a call, such as `ResNet18`, is described by the object itself."""
        if attr.docstring or not attr.parent.is_module:
            return
        package = attr.parent.parent or attr.parent
        if attr.name in [*(attr.parent.exports or ()), *(package.exports or ())]:
            value = griffe.dynamic_import(attr.path)
            named = hasattr(value, "__name__")
            if callable(value) and (text := inspect.getdoc(value if named else value.__call__)):
                attr.docstring = griffe.Docstring(
                    text, parent=attr, parser="google", parser_options={"warnings": False}
                )
