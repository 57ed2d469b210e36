"""The insurer's second batch has a new column, which is added to the network. Needs polars."""

import numpy as np
import polars as pl

import duobayes


def generate_batch(first_id: int, row_count: int) -> tuple[pl.DataFrame, pl.DataFrame]:
    uniform = np.random.default_rng(first_id).random((3, row_count))
    smoker = uniform[0] < 0.3
    lung = uniform[1] < np.where(smoker, 0.1, 0.01)
    claim = uniform[2] < np.where(lung, 0.9, 0.2)
    ids = np.arange(first_id, first_id + row_count)
    return pl.DataFrame({"id": ids, "lung": lung}), pl.DataFrame(
        {"id": ids, "smoker": smoker, "claim": claim}
    )


old_hospital, old_insurer = generate_batch(first_id=0, row_count=10_000)
new_hospital, new_insurer = generate_batch(first_id=10_000, row_count=3_000)

result = duobayes.simulate(
    [old_hospital, new_hospital],
    [old_insurer.drop("claim"), new_insurer],
    id="id",
    order=["smoker", "lung", "claim"],
    progress=lambda progress: print(f"{progress.stage} ..."),
)
print(result.changes)
result.save("refined", force=True)
