"""The chains that an engine has accepted and that have not ended. The engine's lock guards them."""

import math
from collections.abc import Set
from typing import TYPE_CHECKING, Any

from slicewright.pipeline.runtime.engine.future import RequestFuture
from slicewright.pipeline.runtime.engine.queues import Queue
from slicewright.pipeline.runtime.engine.registered_variant import RegisteredVariant

if TYPE_CHECKING:
    from slicewright.pipeline.runtime.engine.chain_run import ChainRun


class OpenChains:
    def __init__(self) -> None:
        self.by_future: dict[RequestFuture, ChainRun] = {}
        self.next_expiry = math.inf  # none expires before this

    def add(self, chain: "ChainRun") -> None:
        self.by_future[chain.future] = chain
        self.next_expiry = min(self.next_expiry, chain.expires)

    def settle(self, chain: "ChainRun", result: Any, error: BaseException | None) -> bool:
        """False if it had ended already."""
        if self.by_future.pop(chain.future, None) is None:
            return False
        chain.future._settle(result, error)
        if not self.by_future:
            self.next_expiry = math.inf
        return True

    def count_in(self, queue: Queue) -> int:
        return sum(chain.queue is queue for chain in self.by_future.values())

    def using(self, variants: Set[RegisteredVariant]) -> list["ChainRun"]:
        return [chain for chain in self.by_future.values() if chain.variants & variants]

    def expired(self, now: float) -> list["ChainRun"]:
        """They are to be settled now, since `next_expiry` moves past them."""
        chains = self.by_future.values()
        self.next_expiry = min((chain.expires for chain in chains if chain.expires > now), default=math.inf)
        return [chain for chain in chains if chain.expires <= now]
