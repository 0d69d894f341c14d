"""Write docs/settings.md from the settings classes."""

from pathlib import Path

from hoi_pipeline.training.settings_reference import format_settings_reference

if __name__ == "__main__":
    output_path = Path(__file__).parents[1] / "docs" / "settings.md"
    output_path.write_text(format_settings_reference(), encoding="utf-8")
