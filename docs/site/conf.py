"""Sphinx's settings. scripts/docs gathers the pages, and runs it."""

from pathlib import Path

import astroid
from sphinx.application import Sphinx
from sphinx.environment import BuildEnvironment
from sphinx.util.logging import getLogger

BUILD = Path(__file__).parents[2] / "build" / "docs"

project = html_title = "structjit"
extensions = ["myst_parser", "breathe", "autoapi.extension", "sphinx.ext.napoleon"]
html_theme = "furo"
html_show_copyright = False
html_static_path = ["static"]
html_css_files = ["wide.css"]
highlight_language = "text"
# Docstrings put code between single backticks.
default_role = "code"
toc_object_entries_show_parents = "hide"
myst_heading_anchors = 4

breathe_projects = {project: str(BUILD / "xml")}
breathe_default_project = project
breathe_domain_by_extension = {"h": "c", "hpp": "cpp"}
breathe_show_include = False

# AutoAPI reads the source, so the site needs neither PyTorch nor a build of the library.
autoapi_dirs = [str(BUILD / "python" / "structjit")]
autoapi_root = "docs/api/python"
autoapi_ignore = ["*/compat/*", "*/__main__.py"]
autoapi_options = ["members", "undoc-members", "imported-members", "inherited-members"]
autoapi_add_toctree_entry = False
autoapi_member_order = "alphabetical"
autodoc_typehints = "none"
napoleon_use_ivar = True
# It cannot follow some private imports. `check_public_names` reports the ones that matter.
suppress_warnings = ["autoapi.python_import_resolution"]


def is_overload(node: astroid.nodes.NodeNG) -> bool:
    decorators = getattr(node, "decorators", None)
    return decorators is not None and "@overload" in decorators.as_string()


def drop_overloads(scope: astroid.nodes.Module | astroid.nodes.ClassDef) -> None:
    """AutoAPI would show them in place of the definition, which alone has the defaults."""
    scope.body = [node for node in scope.body if not is_overload(node)]


def check_public_names(_: Sphinx, environment: BuildEnvironment) -> None:
    documented = environment.domains.python_domain.objects
    for module in environment.autoapi_objects.values():
        if module.id in documented:
            for name in getattr(module, "all", None) or ():
                if f"{module.id}.{name}" not in documented:
                    getLogger(__name__).warning("the reference lacks %s.%s", module.id, name)


def setup(app: Sphinx) -> None:
    for kind in (astroid.nodes.Module, astroid.nodes.ClassDef):
        astroid.MANAGER.register_transform(kind, drop_overloads)
    app.connect("env-check-consistency", check_public_names)
