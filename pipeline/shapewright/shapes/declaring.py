"""Formats a spec as a config would declare it."""

from collections.abc import Mapping, Sequence

from shapewright.shapes.padding import can_be_padded
from shapewright.shapes.spec import Spec


def as_yaml(spec: Spec, **written: object) -> str:
    """Returns a spec as a config declares it, in one line. `written` overrides options by name."""
    options: dict[str, object] = {"kind": spec.kind}
    if spec.kind == "categorical":
        options |= {"n": spec.classes[0], "start": spec.start or None}
    if spec.kind.startswith("multi_"):
        options["nvec"] = spec.classes
    elif spec.features or spec.kind != "categorical":
        options["shape"] = spec.feature_shape
    if spec.kind == "continuous":
        options |= {"dtype": spec.dtype, "low": spec.low, "high": spec.high}
    if can_be_padded(spec):
        options["agent_sizes"] = spec.agent_sizes or None
    return _text({name: written.get(name, value) for name, value in options.items()})


def _text(value: object) -> str:
    if isinstance(value, Mapping):
        return f"{{{', '.join(f'{k}: {_text(v)}' for k, v in value.items() if v is not None)}}}"
    if isinstance(value, Sequence) and not isinstance(value, str):
        return f"[{', '.join(map(_text, value))}]"
    # Nine digits give back the very same float32.
    return f"{value:.9g}".replace("inf", ".inf") if isinstance(value, float) else str(value)
