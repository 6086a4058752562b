"""A digest of source code, so that a study does not reuse what other code computed."""

import ast
import hashlib
import site
import sysconfig
from collections.abc import Iterator
from functools import cache
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from pathlib import Path

from evenfeed.lake import files

_LIBRARY_FOLDERS = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]


def digest(*modules: str) -> str:
    """Return a short text that changes with the code of these modules, or of any that they import, however indirectly.

    Installed libraries are left out, unless one of `modules` belongs to them. Comments, layout and the place of the
    files make no difference.
    """
    packages = {name.partition(".")[0] for name in modules}
    digests: dict[str, str] = {}
    waiting, seen = set(modules), set[str]()
    while waiting:
        seen.add(name := waiting.pop())
        if not (spec := _find(name, packages)):
            continue
        waiting |= {name.rpartition(".")[0]} - {""} - seen
        if spec.origin and spec.has_location:
            content = Path(spec.origin).read_bytes()
            if spec.origin.endswith(".py"):
                content, imported = _parse(content, spec.parent or "")
                waiting |= imported - seen
            digests[name] = hashlib.sha256(content).hexdigest()
    return files.named_for(digests)


def _find(name: str, packages: set[str]) -> ModuleSpec | None:
    """Locate a module. None for a name that is not a module, and for a library that is not among `packages`."""
    if parent := name.rpartition(".")[0]:
        above = _find(parent, packages)
        return find_spec(name) if above and above.submodule_search_locations is not None else None
    try:
        spec = find_spec(name)
    except ValueError:  # it was made at run time, as `__main__` can be
        return None
    if not spec or name in packages:
        return spec
    places = spec.submodule_search_locations or ([spec.origin] if spec.origin and spec.has_location else [])
    is_own = any(not any(map(Path(place).is_relative_to, _LIBRARY_FOLDERS)) for place in places)
    return spec if is_own else None


@cache
def _parse(source: bytes, package: str) -> tuple[bytes, frozenset[str]]:
    """Return the code without its comments and layout, and the names that it imports."""
    tree = ast.parse(source)
    return ast.dump(tree).encode(), frozenset(_imports(tree, package))


def _imports(tree: ast.Module, package: str) -> Iterator[str]:
    """Yield every name that is imported, inside functions too. In `from a import b`, `a.b` may be a module."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            above = package.rsplit(".", node.level - 1)[0] if node.level else None
            if module := ".".join(filter(None, [above, node.module])):
                yield module
                yield from (f"{module}.{alias.name}" for alias in node.names)
