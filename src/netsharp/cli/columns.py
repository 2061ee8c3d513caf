"""What each column was taken for, with enough of its values to see whether that is right."""

from rich.table import Table

from netsharp.cli.terminal import messages, plain, show
from netsharp.data import Dataset
from netsharp.data.photos import Photos
from netsharp.views.columns import summarise, telling_columns
from netsharp.wording import shortened


def show_columns(data: Dataset | Photos) -> None:
    if isinstance(data, Photos) or not (shown := telling_columns(data)):
        return
    table = Table("Column", "Kind", "Missing", "Values", box=None, pad_edge=False)
    table.columns[2].justify = "right"
    for name, kind, missing, values in summarise(data, shown):
        table.add_row(plain(shortened(name)), kind, f"{missing:,}" if missing else "", plain(values))
    if others := data.features.shape[1] - len(shown):
        table.add_row(f"and {others:,} more")
    console = messages()
    show(console, table)
    console.line()
