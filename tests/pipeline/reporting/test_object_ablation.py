import re
import shutil
import subprocess
from pathlib import Path

import pytest

import hoi_pipeline as hoi
from tests import factories
from tests.factories import write_file


@pytest.mark.parametrize("task", ["recognition", "segmentation"])
def test_report_compares_object_ablation_and_escapes_class_names(task):
    # With fewer clips, chance results without objects can put zero inside the confidence interval.
    table_dataset = factories.write_table_dataset(Path("tabled"), takes=8)
    name = "=<script>alert(1)</script> $x_1^{$ & 5%"
    for file in ("clips.csv", "segments.csv"):
        write_file(table_dataset / file, (table_dataset / file).read_text().replace("drink", name))
    hoi.build_cache(table_dataset)
    runs = [
        hoi.train(
            task=task,
            fold="all",
            settings={"epochs": 50, "width": 16, "members": 5 if task == "recognition" else 1, "objects": uses_objects},
        ).run
        for uses_objects in (True, False)
    ]
    result = hoi.report(runs[0], output="r.html")
    (comparison,) = result["comparisons"]
    assert comparison["question"].startswith("Do objects help")
    assert comparison["verdict"].startswith("Yes")
    page = hoi.report(*runs, output="r.html", overwrite=True)["path"].read_text()
    assert ("<script" not in page, "&lt;script&gt;" in page, "data:image/jpeg" in page) == (True, True, True)
    assert not re.search(r'(src|href)="(?!data:)', page)
    assert f"'{name}" in Path("r-tables/classes-1.csv").read_text()
    assert r"\$x\_1\textasciicircum{}\{\$ \& 5\%" in Path("r-tables/classes-1.tex").read_text()
    if browser := shutil.which("chromium"):
        flags = (
            "--headless",
            "--no-sandbox",
            "--disable-gpu",
            "--disable-background-networking",
            "--user-data-dir=profile",
            "--dump-dom",
        )
        rendered_html = subprocess.run(
            [browser, *flags, Path("r.html").absolute().as_uri()], capture_output=True, text=True, timeout=120
        ).stdout
        assert ("Worst mistakes" in rendered_html, "<script" in rendered_html) == (True, False)
