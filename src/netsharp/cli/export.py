"""netsharp export"""

from pathlib import Path

from netsharp.cli.paths import checked_output
from netsharp.cli.terminal import messages, plain
from netsharp.loading import load
from netsharp.model.exports import check_export_name


def run_export(model_path: Path, output: Path, target: str | None, weights: Path | None) -> None:
    check_export_name(output, target)
    file = checked_output(output, [model_path])
    for line in load(model_path, weights=weights).export(file, target):
        messages().print(plain(line))
