from pathlib import Path

from hoi_pipeline.configs.training import TASK_SETTINGS
from hoi_pipeline.training.settings_reference import format_settings_help, format_settings_reference


def test_settings_reference_is_current():
    path = Path(__file__).parents[2] / "docs" / "settings.md"
    assert path.read_text(encoding="utf-8") == format_settings_reference(), "Run scripts/generate_settings_reference.py"


def test_help_and_reference_describe_every_setting():
    help_text = format_settings_help()
    reference = format_settings_reference()
    for settings_class in TASK_SETTINGS.values():
        for key, field in settings_class.model_fields.items():
            assert field.description, key
            assert f"\n  {key} " in help_text
            assert f"| `{key}` |" in reference
