"""Sphinx's settings for the site, which `nox -s docs` builds."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent))

from generators.findings import places

project = html_title = "torchkiln"
copyright = "the torchkiln authors"
extensions = ["myst_parser", "sphinx_reredirects"]

# The anchors that a forge gives the same headings, so that the pages read alike there.
myst_heading_anchors = 3
# Flags start with two hyphens, which must not become a dash.
smartquotes = False
highlight_language = "text"

exclude_patterns = ["findings/*"]
redirects = {f"findings/{id}": f"../{page}.html#{id}" for id, page in places().items()}

html_theme = "furo"
html_static_path = ["site.css"]
html_css_files = ["site.css"]
html_copy_source = False
html_extra_path = ["config.schema.json", "report.html"]
