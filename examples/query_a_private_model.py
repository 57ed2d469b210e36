"""Learn privately from two data frames, then query the model. Needs pandas and pgmpy."""

import numpy as np
import pandas as pd
from pgmpy.inference import VariableElimination

import duobayes

row_count = 20_000
uniform = np.random.default_rng(1).random((3, row_count))
smoker = uniform[0] < 0.3
lung = uniform[1] < np.where(smoker, 0.1, 0.01)
claim = uniform[2] < np.where(lung, 0.9, 0.2)
hospital = pd.DataFrame({"id": range(row_count), "lung": np.where(lung, "ill", "well")})
insurer = pd.DataFrame({"id": range(row_count), "smoker": smoker, "claim": claim}).astype(str)

result = duobayes.simulate(hospital, insurer, id="id", parameters="exact")
print(result.arcs)
print(VariableElimination(result.to_pgmpy()).query(["lung"], {"smoker": "True", "claim": "True"}))
