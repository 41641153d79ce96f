"""Sphinx's settings for the manual. `make docs` builds it."""

from zarrboost import __version__

project = html_title = "zarrboost"
release = __version__

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon", "sphinx_click"]
html_theme = "furo"
html_show_copyright = html_copy_source = False
html_static_path = ["_static"]
html_css_files = ["wide.css"]
templates_path = exclude_patterns = ["_templates"]

myst_heading_anchors = 3
smartquotes = False  # which would turn the two hyphens of a flag into a dash
default_role = "literal"  # since docstrings put code between single backticks
autodoc_typehints = "none"
napoleon_custom_sections = ["Returns"]  # which the docstrings write as prose
napoleon_use_param = False  # so that parameters which share a description are listed together
toc_object_entries_show_parents = "hide"
