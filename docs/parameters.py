"""Rewrite the parameter tables at the end of topics.md from the settings."""

import json
from pathlib import Path

from ql_tracker.detection.detector import DetectorSettings
from ql_tracker.messages.settings import FusionSettings
from ql_tracker.settings import get_parameter_specs
from ql_tracker.sim.simulation import SimulatorSettings

SETTINGS_CLASSES = {
    "fusion": FusionSettings,
    "detector": DetectorSettings,
    "simulator": SimulatorSettings,
}

page = Path(__file__).with_name("topics.md")
lines = [page.read_text().partition("\n### ")[0].rstrip()]
for node, settings in SETTINGS_CLASSES.items():
    lines += ["", f"### {node}", "", "| Name | Default | Live | Meaning |", "|---|---|---|---|"]
    for name, spec in get_parameter_specs(settings).items():
        choices = ", ".join(f"`{choice}`" for choice in spec.choices or ())
        meaning = spec.description + (f". One of {choices}" if choices else "")
        dynamic = "yes" if spec.dynamic else ""
        lines.append(f"| `{name}` | `{json.dumps(spec.default)}` | {dynamic} | {meaning} |")
page.write_text("\n".join(lines) + "\n")
