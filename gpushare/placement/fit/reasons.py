"""Says why a pod that was found not to fit a node does not. What cannot change comes first."""

from collections.abc import Iterator, Sequence
from operator import sub

from gpushare.model.inventory import IS_CORDONED, IS_RELEASED, WITHHELD, Gpu, Nic
from gpushare.model.lifetime import peak_use
from gpushare.model.request import ContainerRequest
from gpushare.model.resources import GPU_MEMORY, RESOURCES, card_capacity
from gpushare.model.sizes import format_bandwidth, format_size, format_sizes
from gpushare.placement.caps import Cap
from gpushare.placement.fit.compute import ComputeNeed, cards_compute_refusal, compute_need
from gpushare.placement.fit.link_layer import link_layer_for, named_link_layer
from gpushare.placement.fit.shortfall import ALONE, MEMORY, POD_LIMIT, Card, Need, shortfall
from gpushare.placement.needs import least_need, least_total, need_on, tolerated_mib, total_gbps
from gpushare.placement.node_state import NodeState
from gpushare.placement.refusal import Cause, Refusal, falls_short
from gpushare.placement.settings import PlacementSettings


class Shortage:
    """Serves every node with the same `hardware`, so that most of the work is done once."""

    def __init__(
        self,
        state: NodeState,
        containers: Sequence[ContainerRequest],
        caps: Sequence[Cap],
        settings: PlacementSettings,
        in_gang: bool,
    ) -> None:
        self._in_gang = in_gang
        self._gpus = state.gpus
        self._link_layer = link_layer_for(containers, state.nics)
        self._nics = [nic for nic in state.nics if nic.link_layer == self._link_layer]
        matters = named_link_layer(containers) or len(self._nics) < len(state.nics)
        self._rdma_noun = f"{self._link_layer} RDMA" if matters else "RDMA"
        self._settings = settings
        self._containers = containers
        self._memory_refusals: dict[tuple[object, ...], Refusal] = {}
        self._gbps = total_gbps(containers)
        # For each GPU container, what it needs on each card that could ever take it.
        self._needs = [(c, self._needs_of(c)) for c in containers if c.gpu_count]
        self._wanted = self._wanted_beside()
        self._total = self._least(None)
        self._whatever_is_free = next(self._lasting_reasons(caps), None)
        # The same by position among a node's healthy cards, with the least that would do.
        healthy = {gpu.uuid: n for n, gpu in enumerate(g for g in self._gpus if not g.unavailable)}
        self._wants = [
            (
                c,
                [
                    (healthy[g.uuid], n, least_need(c, g, n, settings))
                    for g, n in needs
                    if g.uuid in healthy
                ],
            )
            for c, needs in self._needs
        ]

    def evident(self, state: NodeState) -> Refusal | None:
        """Any reason that holds whichever cards are chosen."""
        if self._whatever_is_free:
            return self._whatever_is_free
        for container, wants in self._wants:
            if refusal := self._room(state, container, wants):
                return refusal
        if self._gbps and self._gbps > (free := sum(state.open_nics(self._link_layer).values())):
            return self._rdma("free", free, Cause.RDMA, resolvable=True)
        if len(self._wants) > 1:
            cards = state.open_cards(self._settings.max_pods_per_gpu)
            if (short := self._total - (free := sum(card.free_mib for card in cards))) > 0:
                what, sizes = "too little GPU memory free for", (free, short, *self._sizes())
                topic, reworded = f"{what} {self._wanted}", f"{what} {self._wanted_beside(*sizes)}"
                figures = "at most {}, {} short".format(*format_sizes(*sizes))
                return falls_short(
                    Cause.MEMORY, topic, figures, short, resolvable=True, reworded=reworded
                )
        return None

    def together(self, gave_up: bool) -> Refusal:
        """The reason when each container would fit by itself, and their sum the node's total."""
        others = sorted({RESOURCES[name].noun for c in self._containers for name, _ in c.resources})
        if any(c.compute for c in self._containers):
            others.append("compute")
        what = " or ".join([GPU_MEMORY.noun, *others])
        message = f"free {what} is too split up for {self._wanted}"
        if gave_up:
            message = f"no way was found to fit {self._wanted} together"
        return Refusal(Cause.FRAGMENTATION, message, True)

    def _sizes(self) -> list[int]:
        return [container.gpu_memory_mib or 0 for container, _ in self._needs]

    def _wanted_beside(self, *others: int) -> str:
        sizes = *others, *self._sizes()
        amounts = [_amount(c, *sizes, counted=True) for c, _ in self._needs[:8]]
        if len(self._needs) > 8:
            amounts.append("...")
        return "this pod's " + " + ".join(amounts)

    def _lasting_reasons(self, caps: Sequence[Cap]) -> Iterator[Refusal]:
        for container, needs in self._needs:
            if len(needs) < container.gpu_count:
                yield self._hardware(container, len(needs))
        if self._gbps:
            yield from self._nic_hardware()
        for container, needs in self._needs:
            yield from _card_capacity(container, [gpu for gpu, _ in needs])
        for container, needs in self._needs:
            yield from self._health(container, needs)
        for cap in caps:
            if cap.resource is GPU_MEMORY:
                need = self._least(cap)
            else:
                need = least_total(self._containers, cap.resource)
            if need > cap.left:
                yield cap.refusal(need)

    def _least(self, cap: Cap | None) -> int:
        """A lower bound on the MiB that the pod books, in all or under one cap."""

        def least(container: ContainerRequest, needs: list[tuple[Gpu, int]]) -> int:
            amounts = (
                need - tolerated_mib(container, gpu) if cap is None or cap.covers(gpu.model) else 0
                for gpu, need in needs
            )
            return sum(sorted(amounts)[: container.gpu_count])

        return peak_use((c.kind, {0: least(c, needs)}) for c, needs in self._needs).get(0, 0)

    def _needs_of(self, container: ContainerRequest) -> list[tuple[Gpu, int]]:
        gpus, settings = self._allowed(container), self._settings
        return [(g, n) for g in gpus if (n := need_on(container, g.model, g.memory_mib, settings))]

    def _allowed(self, container: ContainerRequest) -> list[Gpu]:
        return [
            g for g in self._gpus if container.allows(g.model) and container.allows_uuid(g.uuid)
        ]

    def _hardware(self, container: ContainerRequest, usable: int) -> Refusal:
        if not self._gpus:
            return Refusal(Cause.MODEL if container.gpu_models else Cause.SIZE, "no GPUs")
        sizes = [gpu.memory_mib for gpu in self._allowed(container)]
        gpu = container.gpu_noun
        if not sizes:
            return Refusal(Cause.MODEL, f"no {gpu}")
        if usable:
            topic = f"fewer than {container.gpu_count} {gpu}s"
            topic += f" that can hold {_amount(container)}" if container.hooked else ""
            short = container.gpu_count - usable
            return falls_short(Cause.SIZE, topic, f"at most {usable}", short, resolvable=False)
        largest = max(sizes)
        if container.gpu_percent:
            what = f"{_amount(container)} of a GPU is no more than a CUDA context's"
            figures, least = "at most", self._settings.context_overhead_mib
            has = container.memory_on(largest)
        else:
            what = f"no {gpu} is as large as"
            figures, least, has = "the largest offers", container.memory_on(largest), largest
        needed, had = format_sizes(least, has)
        topic, reworded = f"{what} {format_size(least)}", f"{what} {needed}"
        return falls_short(
            Cause.SIZE, topic, f"{figures} {had}", -largest, resolvable=False, reworded=reworded
        )

    def _nic_hardware(self) -> Iterator[Refusal]:
        nics = self._nics
        if not nics:
            yield Refusal(Cause.RDMA, f"no {self._rdma_noun} NICs")
        healthy = sum(nic.gbps for nic in nics if not nic.unavailable)
        if self._gbps > healthy:
            if any(map(_withheld, nics)):
                yield Refusal(
                    Cause.HEALTH, "NICs are withheld while another device plugin has them"
                )
            down = any(nic.unavailable for nic in nics)
            where, cause = ("on NICs that are up", Cause.HEALTH) if down else ("in all", Cause.RDMA)
            yield self._rdma(where, healthy, cause, resolvable=False)

    def _rdma(self, where: str, have: int, cause: Cause, *, resolvable: bool) -> Refusal:
        short = self._gbps - have
        topic = f"less than {format_bandwidth(self._gbps)} of {self._rdma_noun} {where}"
        figures = f"at most {format_bandwidth(have)}, {format_bandwidth(short)} short"
        return falls_short(cause, topic, figures, short, resolvable=resolvable)

    def _health(
        self, container: ContainerRequest, needs: list[tuple[Gpu, int]]
    ) -> Iterator[Refusal]:
        count = container.gpu_count
        healthy = [(gpu, need) for gpu, need in needs if not gpu.unavailable]
        if len(healthy) < count:
            if any(_withheld(gpu) for gpu, _ in needs):
                yield Refusal(
                    Cause.HEALTH, "GPUs are withheld while another device plugin has them"
                )
            closed = (gpu for gpu, _ in needs if gpu.unavailable)
            cordoned = all(gpu.unavailable in (IS_CORDONED, IS_RELEASED) for gpu in closed)
            topic = f"GPUs that would fit are {'cordoned' if cordoned else 'unhealthy'}"
            figures = f"{count} needed, at most {len(healthy)} healthy"
            yield falls_short(Cause.HEALTH, topic, figures, count - len(healthy), resolvable=False)
        shorts = sorted(
            need - tolerated_mib(container, gpu) - (gpu.memory_mib - gpu.outside_mib)
            for gpu, need in healthy
        )
        if (short := shorts[count - 1]) > 0:
            what = "processes outside gpushare leave no room for"
            topic = f"{what} {_amount(container, counted=True)}"
            reworded = f"{what} {_amount(container, short, counted=True)}"
            figures = f"at least {format_sizes(short, container.gpu_memory_mib or 0)[0]} short"
            yield falls_short(
                Cause.MEMORY, topic, figures, short, resolvable=False, reworded=reworded
            )

    def _room(
        self, state: NodeState, container: ContainerRequest, wants: list[tuple[int, int, Need]]
    ) -> Refusal | None:
        count, cards = container.gpu_count, state.open_cards(0)
        # The cards that lack no memory, each with what else it lacks.
        roomy = [
            (cards[n], short)
            for n, _, need in wants
            if MEMORY not in (short := shortfall(cards[n], need)) and ALONE not in short
        ]
        if len(roomy) >= count:
            compute = compute_need([container], self._in_gang) if state.controls_compute else None
            return _beside_memory(container, compute, roomy, self._settings.max_pods_per_gpu)
        needs, frees = [need for _, need, _ in wants], [cards[n].free_mib for n, _, _ in wants]
        split = sum(frees) >= sum(sorted(needs)[:count])
        if count > 1:
            by, most = count - len(roomy), len(roomy)
        else:
            by, most = min(zip(map(sub, needs, frees), frees, strict=True))
        # Many nodes fall equally short, and wording it costs as much as finding it.
        key = id(container), by, most, split
        if key not in self._memory_refusals:
            self._memory_refusals[key] = _too_little_memory(container, by, most, split)
        return self._memory_refusals[key]


def _too_little_memory(container: ContainerRequest, short: int, most: int, split: bool) -> Refusal:
    """The figures are numbers of GPUs for a container of several, and otherwise MiB."""
    pieces, reworded = ", though the node has that much in pieces" if split else "", ""
    if container.gpu_count > 1:
        what = f"have {_amount(container)} free" if container.hooked else "are empty"
        topic, figures = f"fewer than {container.gpu_count} GPUs {what}", f"at most {most}"
    else:
        what = f"has {_amount(container)} free" if container.hooked else "is empty"
        topic, figures = f"no GPU {what}", f"at least {format_size(short)} short"
        if container.gpu_memory_mib:
            size, free, lacking = format_sizes(container.gpu_memory_mib, most, short)
            reworded = f"no GPU has {size} free{pieces}"
            figures = f"at most {free}, {lacking} short"
    cause = Cause.FRAGMENTATION if split else Cause.MEMORY
    return falls_short(cause, topic + pieces, figures, short, resolvable=True, reworded=reworded)


def _beside_memory(
    container: ContainerRequest,
    compute: ComputeNeed | None,
    roomy: list[tuple[Card, dict[str, int]]],
    most_pods: int,
) -> Refusal | None:
    """Each rule in turn strikes out cards, and the one that leaves too few is the reason."""
    count = container.gpu_count
    roomy = [(card, short) for card, short in roomy if POD_LIMIT not in short]
    if len(roomy) < count:
        message = f"GPUs with room already have the most pods allowed on one ({most_pods})"
        return Refusal(Cause.POD_LIMIT, message, True)
    for name, amount in container.resources:
        free = [card.free(name) for card, _ in roomy]
        roomy = [(card, short) for card, short in roomy if name not in short]
        if len(roomy) < count:
            return _too_little(name, amount, count, free, "free", resolvable=True)
    if compute:
        return cards_compute_refusal([c.compute for c, _ in roomy if c.compute], compute, count)
    return None


def _card_capacity(container: ContainerRequest, gpus: Sequence[Gpu]) -> Iterator[Refusal]:
    count = container.gpu_count
    for name, amount in container.resources:
        sizes = [card_capacity(name, gpu) for gpu in gpus]
        if sum(size >= amount for size in sizes) < count:
            yield _too_little(name, amount, count, sizes, "in all", resolvable=False)


def _too_little(
    name: str, amount: int, count: int, have: list[int], where: str, *, resolvable: bool
) -> Refusal:
    resource, most = RESOURCES[name], max(0, sorted(have)[-count])
    show = resource.format
    which = f"fewer than {count} GPUs with room have" if count > 1 else "no GPU with room has"
    topic = f"{which} {show(amount)} of {resource.noun} {where}"
    figures = f"at most {show(most)}, {show(amount - most)} short"
    return falls_short(Cause.RESOURCE, topic, figures, amount - most, resolvable=resolvable)


def _withheld(device: Gpu | Nic) -> bool:
    return (device.unavailable or "").startswith(WITHHELD)


def _amount(container: ContainerRequest, *beside: int, counted: bool = False) -> str:
    """In the unit that it shares with the sizes beside it."""
    size = container.gpu_memory_mib
    amount = format_sizes(size, *beside)[0] if size else f"{container.gpu_percent:g}%"
    return f"{container.gpu_count} x {amount}" if counted and container.gpu_count > 1 else amount
