"""MkDocs hook that generates one API reference page per public package, from its `__all__`."""

from pathlib import Path

import griffe
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT_PACKAGE = griffe.load("keras_osr", search_paths=[Path(__file__).parents[1]])
SUBPACKAGES = {
    member.path: member
    for name, member in sorted(ROOT_PACKAGE.members.items())
    if name in ROOT_PACKAGE.exports and not member.is_alias and member.is_module
}
PAGES = {f"reference/{module.path}.md": module for module in [ROOT_PACKAGE, *SUBPACKAGES.values()]}


def render_page(package: griffe.Module) -> str:
    """Returns the package's docstring and one mkdocstrings directive per exported name."""
    # Unlike `::: package`, a directive per name also renders constants without a docstring.
    paths = [f"{package.path}.{name}" for name in package.exports]
    directives = [f"::: {path}" for path in paths if path not in SUBPACKAGES]
    return "\n\n".join([f"# {package.path}", package.docstring.value, *directives])


def on_config(config: MkDocsConfig) -> None:
    config.nav.append({"API reference": [{package.path: uri} for uri, package in PAGES.items()]})


def on_files(files: Files, config: MkDocsConfig) -> None:
    for uri, package in PAGES.items():
        files.append(File.generated(config, uri, content=render_page(package)))
