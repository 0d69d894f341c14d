"""The SVG encoding of the report's charts."""

from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np

from hoi_pipeline.pipeline.reporting.charts import plot_confusion_matrix


def test_svg_is_vector_graphics_with_class_names_as_text():
    classes = ["<script>x</script>", r"$\frac$ & -->", "escape\x1b"]
    results = SimpleNamespace(classes=classes, confusion_matrix=np.eye(3, 4, dtype=int))

    root = ElementTree.fromstring(plot_confusion_matrix(results).svg)

    assert {*classes[:2], "escape\N{REPLACEMENT CHARACTER}"} <= {node.text for node in root.findall(".//{*}text")}
    assert root.findall(".//{*}script") + root.findall(".//{*}image") == []
