"""The rates of the machine model, with which f estimates a CPU kernel's time.

Their unit is the slot: the time of one float32 vector multiply-add at a core's peak.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Rates:
    """In slots, but for the shares. Bundles and platform files store them by these names.

    The defaults were fitted on an AMD Zen 4 with AVX-512, and rounded. For any CPU that is not in `FITTED`
    they are declared, on the grounds that a core of any width does about one vector load and half a vector
    store in a slot.
    """

    load: float = 0.1  # what a load adds to a step of a product whose multiply-adds are the limit
    latency: float = 4.0  # the least that a step takes, as it waits for the one before
    store: float = 1.2
    tile: float = 6.0  # entering and leaving a product's loop
    run: float = 2.3  # going on to the next row of a window
    operation: float = 1.0  # an add or a multiply-add of a transform or an epilogue
    patch: float = 1.5  # storing a value after a transform's first pass, and loading it for the second
    task: float = 330.0  # starting a task
    l2: float = 0.25  # a vector from the second cache, beyond what the loop hides
    l3: float = 3.7  # a vector from the last cache, in a product
    far: float = 1.5  # a vector from the last cache, in a transform
    scatter: float = 5.0  # a transformed vector stored in the last cache
    piece: float = 3.0  # going back to a pixel in the last cache for more of its channels
    crossing: float = 14.0  # a vector that another core has written
    memory: float = 10.0  # a vector from main memory, for one core
    contention: float = 0.45  # the share that each further core adds to that
    exposed: float = 0.15  # the share of the shorter of computing and fetching that the longer does not hide
    uneven: float = 0.08  # the share by which one thread's last task outlasts another's
    l2_share: float = 1.0  # the share of the second cache that a working set can count on
    chunked: float = 1.0  # the share of `exposed` that is left when filters go straight to the first cache
    streamed: float = 1.0  # the share of `memory` that is left when filters are used as soon as they arrive
    by_points: float = 1.08  # what f of a Winograd layer that runs by points is multiplied by
    addition: float = (
        1.0  # what an add takes from the multiply-adds around it: little, with adders of its own
    )
    scaling: float = 12.0  # measuring, scaling and copying a vector of pixels for a paired product


# By instruction set, and the vendor, family and model in /proc/cpuinfo. `scripts/fit_rates.py` fits them.
# Add an entry only if it picks faster kernels than the defaults on the script's held-out layers.
FITTED = {
    # Skylake and Cascade Lake Xeons; fitted on two cores of a 2 GHz Skylake.
    ("avx512", "GenuineIntel", "6", "85"): Rates(
        load=0.95,
        latency=8.8,
        store=1.5,
        tile=6.0,
        run=2.3,
        operation=3.0,
        patch=1.0,
        task=3700.0,
        l2=1.7,
        l3=14.0,
        far=1.4,
        scatter=29.0,
        piece=3.4,
        crossing=15.0,
        memory=18.0,
        contention=0.2,
        exposed=0.69,
        uneven=0.051,
        l2_share=0.75,
        chunked=0.65,
    ),
    # Zen 5 EPYCs; fitted on two cores of a shared host. `addition` lies between its quiet and busy spells.
    ("avx512", "AuthenticAMD", "26", "2"): Rates(
        load=0.27,
        latency=4.2,
        store=1.2,
        tile=5.7,
        run=2.3,
        operation=0.95,
        patch=3.7,
        task=340.0,
        l2=0.31,
        l3=7.5,
        far=1.8,
        scatter=8.9,
        piece=2.8,
        crossing=19.0,
        memory=13.0,
        contention=0.68,
        exposed=0.26,
        uneven=0.085,
        l2_share=0.96,
        chunked=0.94,
        streamed=0.89,
        by_points=1.1,
        addition=0.23,
        scaling=11.0,
    ),
}
