"""The settings of the two trainers that Net# was made for.

Both take a step of plain SGD after every row, at a constant rate, train on all rows, and leave regression
targets unscaled.
"""

from dataclasses import replace

from netsharp.options import Normalizer, Preset, Settings

PRESET_SCRIPT = """\
input Data auto;
hidden H [100] sigmoid from Data all;
output Result auto from H all;
"""

_EPOCHS = 100
_DIAMETER = 0.1
_NORMALIZERS: dict[Preset, Normalizer] = {"azureml": "min-max", "microsoftml": "max-min"}
_RATES = {
    "azureml": {"classify": 0.1, "regress": 0.005},
    "microsoftml": {"classify": 0.001, "regress": 0.001},
}


def with_preset(settings: Settings) -> Settings:
    """Fills in the settings that the user left open. The task must be known."""
    if settings.preset is None:
        return settings
    assert settings.task
    # The published rates would wreck another optimizer.
    rate = _RATES[settings.preset][settings.task] if settings.chosen_optimizer == "sgd" else None
    return replace(
        settings,
        epochs=settings.epochs or _EPOCHS,
        batch_size=settings.batch_size or 1,
        learning_rate=settings.learning_rate or rate,
        init_diameter=settings.init_diameter or _DIAMETER,
        normalizer=settings.normalizer or _NORMALIZERS[settings.preset],
    )
