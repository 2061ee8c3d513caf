"""Made-up tables whose truth is known."""

import numpy as np
import polars as pl


def payments(rows, seed=0):
    """About 6% are fraud, by their amount and country. The age means nothing."""
    rng = np.random.default_rng(seed)
    amount, country = rng.normal(size=rows), rng.choice(["US", "DE", "NG"], rows, p=[0.6, 0.3, 0.1])
    is_fraud = rng.logistic(size=rows) < 2 * amount + 2.5 * (country == "NG") - 4.5
    columns = {"amount": amount.round(3), "country": country, "age": rng.integers(18, 80, rows)}
    return pl.DataFrame({**columns, "status": np.where(is_fraud, "fraud", "ok")})


def prices(rows, seed=0):
    """Old houses vary ten times as much as new ones."""
    rng = np.random.default_rng(seed)
    area, is_old = rng.uniform(30, 200, rows), rng.random(rows) < 0.3
    price = 200 + 3 * area + rng.normal(size=rows) * np.where(is_old, 50, 5)
    return pl.DataFrame(
        {
            "area": area,
            "kind": np.where(is_old, "old", "new"),
            "floor": rng.integers(0, 9, rows),
            "price": price,
        }
    )
