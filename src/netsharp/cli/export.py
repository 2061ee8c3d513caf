"""netsharp export"""

from pathlib import Path

from netsharp.cli.paths import checked_output
from netsharp.cli.terminal import messages, plain
from netsharp.model import load
from netsharp.model.model import check_export_name


def run_export(model_path: Path, output: Path) -> None:
    check_export_name(output)
    target = checked_output(output, [model_path])
    load(model_path).export(target)
    messages().print(plain(f"Wrote {output}"))
