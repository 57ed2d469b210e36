"""A Waksman network: fixed layers of switches whose settings can realise any permutation.

A layer's switches connect wires whose indices differ in one bit. The layers go from the lowest bit
to the highest and back, so the even and the odd wires each pass through a subnetwork of half the
size. There are fewer than n·log2(n) switches for n wires, and n need not be a power of two.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from duobayes.core.mpc.permutations import Indices, invert_permutation


class SwitchLayer(NamedTuple):
    """A switch connects wires i and i + `stride`, for each i below `end` with i & `stride` == 0."""

    stride: int
    end: int

    @property
    def switch_count(self) -> int:
        block_count, remainder = divmod(max(0, self.end), 2 * self.stride)
        return block_count * self.stride + min(remainder, self.stride)

    def compute_wire_pairs(self) -> tuple[Indices, Indices]:
        switch_indices = np.arange(self.switch_count)
        low_wires = switch_indices + (switch_indices & -self.stride)
        return low_wires, low_wires + self.stride


def build_layers(wire_count: int) -> list[SwitchLayer]:
    strides = [1 << bit for bit in range(max(0, wire_count - 1).bit_length())]
    # In the output layers, the last switch of each subnetwork would never swap, so it is omitted.
    return [SwitchLayer(stride, wire_count - stride) for stride in strides] + [
        SwitchLayer(stride, wire_count - 2 * stride) for stride in reversed(strides[:-1])
    ]


def compute_switch_settings(permutation: Indices) -> list[NDArray[np.bool_]]:
    """Return, per layer, which switches swap so that `items` becomes `items[permutation]`."""
    wire_count, network = len(permutation), build_layers(len(permutation))
    settings = [np.empty(0, np.bool_)] * len(network)
    for depth, input_layer in enumerate(network[: (len(network) + 1) // 2]):
        stride = input_layer.stride
        # Padding with fixed points gives every wire a partner.
        padded_permutation = np.concatenate(
            [permutation, np.arange(wire_count, wire_count + -wire_count % (2 * stride))]
        )
        inverse_permutation = invert_permutation(padded_permutation)
        is_upper = _assign_subnetworks(padded_permutation, inverse_permutation, stride)
        settings[~depth] = is_upper[network[~depth].compute_wire_pairs()[0]]
        settings[depth] = is_upper[inverse_permutation[input_layer.compute_wire_pairs()[0]]]
        subnetwork_bits = is_upper * stride
        inner_permutation = np.empty_like(padded_permutation)
        inner_permutation[np.arange(len(padded_permutation)) & ~stride | subnetwork_bits] = (
            padded_permutation & ~stride | subnetwork_bits
        )
        permutation = inner_permutation[:wire_count]
    return settings


def _assign_subnetworks(
    permutation: Indices, inverse_permutation: Indices, stride: int
) -> NDArray[np.bool_]:
    """Return, for each output wire, whether its item passes through the upper subnetwork.

    Items that share an input or output switch must use different subnetworks, and these constraints
    form cycles. The last wire of each cycle takes the upper subnetwork, and so needs no swap.
    """
    cycle_maxima = np.arange(len(permutation), dtype=np.int32)
    partner = cycle_maxima ^ stride
    successors = inverse_permutation[permutation[partner] ^ stride]
    # Pointer jumping always covers the longest possible cycle, so timing hides the permutation.
    for _ in range((len(permutation) // (2 * stride) - 1).bit_length()):
        np.maximum(cycle_maxima, cycle_maxima.take(successors), out=cycle_maxima)
        successors = successors.take(successors)
    is_upper: NDArray[np.bool_] = cycle_maxima > cycle_maxima[partner]
    return is_upper
