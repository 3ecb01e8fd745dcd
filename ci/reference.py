"""A griffe extension that gives the API reference the docstrings which the source states once."""

import inspect

import griffe


class SharedDocstrings(griffe.Extension):
    def on_package(self, *, pkg, **_):
        """`xpnet.ops` loads its functions on first use, and completes their docstrings."""
        ops = griffe.dynamic_import("xpnet.ops")
        pkg["ops"].exports = ops.__all__
        for name in ops.__all__:
            home = f"{getattr(ops, name).__module__}.{name}"
            pkg["ops"].set_member(name, griffe.Alias(name, home))
        for module in pkg["activations"], *pkg["ops"].modules.values():
            for member in module.members.values():
                if not member.is_alias and member.is_function:
                    member.docstring = _described(member, griffe.dynamic_import(member.path))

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
        exported = [*(attr.parent.exports or ()), *(package.exports or ())]
        if attr.name in [*exported, *getattr(griffe.dynamic_import(package.path), "__all__", ())]:
            value = griffe.dynamic_import(attr.path)
            named = hasattr(value, "__name__")
            if callable(value):
                attr.docstring = _described(attr, value if named else value.__call__)


def _described(member, value):
    options = {"parser": "google", "parser_options": {"warnings": False}}
    text = inspect.getdoc(value)
    return griffe.Docstring(text, parent=member, **options) if text else None
