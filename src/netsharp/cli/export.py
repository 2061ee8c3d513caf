"""netsharp export"""

from pathlib import Path

from netsharp.cli.paths import checked_output
from netsharp.cli.terminal import messages, plain, warnings_as_notes
from netsharp.loading import load
from netsharp.model.export import check_export_name


def run_export(model_path: Path, output: Path, target: str | None, weights: Path | None) -> None:
    check_export_name(output, target)
    file = checked_output(output, [model_path])
    model = load(model_path, weights=weights)
    with warnings_as_notes():
        for line in model.export(file, target):
            messages().print(plain(line))
