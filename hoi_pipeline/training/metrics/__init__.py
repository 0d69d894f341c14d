"""Metrics in percent, computed from NumPy arrays."""


def format_metric_name(name: str, variant: str | None) -> str:
    """Append the variant to an F1@k metric's name, since the variants are not comparable."""
    if not name.startswith("f1@"):
        return name
    metric, _, explicit_variant = name.partition("/")
    return f"{metric} ({explicit_variant or variant})"
