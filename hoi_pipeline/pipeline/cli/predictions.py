"""The text that `predict` prints."""

from collections import Counter
from typing import Any


def _format_record(name: str, record: dict[str, Any]) -> list[str]:
    """Return the lines of a clip or person."""
    top_classes = ", ".join(f"{entry['label']} {entry['probability']:.0%}" for entry in record.get("top", ()))
    lines = [f"{name}: {top_classes}"]
    if category_counts := Counter(entry["category"] for entry in record.get("objects", ()) if entry):
        category, frame_count = category_counts.most_common(1)[0]
        lines.append(f"  active object: {category}, in {frame_count} of {len(record['objects'])} frames")
    if record.get("segments") == []:
        lines.append("  no segments")
    if record.get("people") == []:
        lines.append("  no people")
    for segment in record.get("segments", ()):
        lines.append(
            f"  {segment['start_time']:8.2f} to {segment['end_time']:8.2f} s  "
            f"frames {segment['start']:>6} to {segment['end']:>6}  {segment['track']}: {segment['label']}"
        )
    for person in record.get("people", ()):
        person_name = f"person {person['person']} (frames {person['start']} to {person['end']})"
        lines += [f"  {line}" for line in _format_record(person_name, person)]
    return lines


def _format_value(value: object) -> str:
    if value is None:
        return "-"
    return f"{value:.2f}" if isinstance(value, float) else str(value)


def _format_table(title: str, records: list[dict[str, Any]]) -> list[str]:
    if not records:
        return ["", f"{title}: none"]
    rows = [list(records[0]), *([_format_value(value) for value in record.values()] for record in records)]
    column_widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, column_widths)).rstrip() for row in rows]
    return ["", f"{title}:", *lines]


def format_predictions(result: dict[str, Any]) -> str:
    lines = [line for clip in result["clips"] for line in _format_record(clip["clip"], clip)]
    if summary := result.get("summary"):
        lines += _format_table("Bouts", [row for row in summary["bouts"] if row["bouts"]])
        lines += _format_table("Object use", summary["object_use"])
    if drafts := result.get("drafts"):
        lines += ["", "Drafts, which count as labels once they are corrected and saved in ELAN:", *drafts.values()]
    return "\n".join(lines)
