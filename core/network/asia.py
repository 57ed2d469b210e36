"""The chest clinic network of Lauritzen and Spiegelhalter (1988), known as ASIA."""

import numpy as np

from duobayes.core.network.model import Network

# Each variable's parents, and the probability of "yes" given their states, "yes" before "no".
_FAMILIES = {
    "asia": ((), 0.01),
    "tub": (("asia",), [0.05, 0.01]),
    "smoke": ((), 0.5),
    "lung": (("smoke",), [0.1, 0.01]),
    "bronc": (("smoke",), [0.6, 0.3]),
    "either": (("lung", "tub"), [[1.0, 1.0], [1.0, 0.0]]),
    "xray": (("either",), [0.98, 0.05]),
    "dysp": (("bronc", "either"), [[0.9, 0.8], [0.7, 0.1]]),
}

ASIA = Network(
    parents={name: parents for name, (parents, _) in _FAMILIES.items()},
    states=dict.fromkeys(_FAMILIES, ("yes", "no")),
    tables={
        name: np.stack([np.array(yes), 1 - np.array(yes)], axis=-1).round(2)
        for name, (_, yes) in _FAMILIES.items()
    },
)
