from hoi_pipeline.features.priors import select_categories


def test_select_categories_matches_names_and_reports_unmatched():
    selection = select_categories(
        ["Phone", "towel", "cups", "wand"], ["person", "cell phone", "Towel/Napkin", "cup", "cupboard"]
    )
    assert (selection.categories, selection.unmatched_names) == (
        ("background", "cell phone", "Towel/Napkin", "cup"),
        ("wand",),
    )
    assert select_categories(None, ["person", "N/A", "cup"]).categories == ("background", "cup")
