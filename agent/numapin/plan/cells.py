"""Places a guest: each of its cells on a node of its own.

A scheduler calls this for every host, so sets of CPUs stay plain masks until the answer.
"""

from collections.abc import Sequence

from numapin.model.flavor import Flavor, Wish, flavor_of
from numapin.model.idset import EMPTY, IdSet
from numapin.model.machine import Core
from numapin.model.placement import ORDINARY, Cell, Holding, MemoryGrant, Placement
from numapin.model.quantity import counted
from numapin.model.request import ACROSS_CORES, BY_L3, FULL_CORES, PCI_POLICY, Request
from numapin.plan import cell_devices
from numapin.plan.cell_devices import Option
from numapin.plan.core import Amount
from numapin.plan.cpus import pick_cpus
from numapin.plan.grant import device_memory, remarks, surplus, with_quota
from numapin.plan.matching import Matching, Search
from numapin.plan.supply import Demand, Miss, Supply, Terms, Unfit


def _in_core_order(cores: Sequence[Core], cpus: int) -> list[int]:
    """Siblings side by side, and those of whole cores first."""
    whole: list[int] = []
    rest: list[int] = []
    for core in cores:
        if own := core.cpus.mask & cpus:
            into = whole if own == core.cpus.mask else rest
            while own:
                into.append((own & -own).bit_length() - 1)
                own &= own - 1
    return whole + rest


def _as_siblings(cores: Sequence[Core], free: int, count: int) -> int:
    """`count` CPUs from cores that can all give the same number of threads, two or more."""
    for threads in range(max(len(core.cpus) for core in cores), 1, -1):
        own = (list(IdSet(core.cpus.mask & free)) for core in cores)
        cpus = [cpu for ids in own if len(ids) >= threads for cpu in ids[:threads]]
        if len(cpus) >= count:
            return IdSet.of(cpus[:count]).mask
    return 0


class _Fitter:
    def __init__(
        self, supply: Supply, request: Request, terms: Terms, flavor: Flavor, before: Holding
    ) -> None:
        self.supply, self.machine, self.request = supply, supply.machine, request
        self.terms, self.flavor, self.before = terms, flavor, before
        self.pinning = terms.options & {FULL_CORES, ACROSS_CORES, BY_L3}
        self.shared = supply.shared_ceiling(terms)
        self.isolates = flavor.emulator == "isolate"
        huge = sorted((size for size in supply.memory if size), reverse=True)
        by_word = {"small": [ORDINARY], "large": huge, "any": [*huge, ORDINARY]}
        self.pages = by_word.get(str(flavor.page), [size for size in huge if size == flavor.page])
        ram = self.machine.ram_nodes.mask
        self.usable = [
            at
            for at, node in enumerate(self.machine.nodes)
            if ram >> node.id & 1 and node.cpus.mask
        ]

    def _page(self, at: int, size: int) -> int | None:
        for page in self.pages:
            if self.supply.memory[page][at] >= size and not (page and size % page):
                return page
        return None

    def _pins(self, at: int, free: int, count: int) -> int:
        """0 where the thread policy or an option forbids every choice."""
        cores = self.machine.cores_by_position[at]
        if self.flavor.threads == "isolate" and len(cores) < len(self.machine.nodes[at].cpus):
            return 0
        if self.flavor.threads == "require" and FULL_CORES not in self.pinning:
            return _as_siblings(cores, free, count)
        if self.flavor.threads == "require" and not _as_siblings(cores, free, count):
            return 0
        if self.pinning or not self.machine.is_uniform[at]:
            return (pick_cpus(cores, IdSet(free), count, self.pinning) or EMPTY).mask
        cpus = 0
        for core in cores:  # the usual case, and what pick_cpus would choose: the first whole cores
            threads = core.cpus.mask
            if threads & free == threads and (cpus := cpus | threads).bit_count() >= count:
                break
        if cpus.bit_count() == count:
            return cpus
        return (pick_cpus(cores, IdSet(free), count, ()) or EMPTY).mask

    def _emulator(self, at: int, free: int) -> int:
        """A thread of a core already begun, where there is one and the options allow."""
        cores = self.machine.cores_by_position[at]
        if FULL_CORES in self.pinning:
            return next((c.cpus.mask for c in reversed(cores) if not c.cpus.mask & ~free), 0)
        return 1 << _in_core_order(cores, free)[-1]

    def fits(self, free: int) -> list[int]:
        """For each node, a bit for each cell that it could hold. Alike cells are judged once."""
        kinds: dict[tuple[int, int, int, bool], int] = {}
        for index, (vcpus, dedicated, size) in enumerate(self.flavor.cells):
            pinned = dedicated.mask.bit_count()
            kind = pinned, vcpus.mask.bit_count() - pinned, size, self.isolates and not index
            kinds[kind] = kinds.get(kind, 0) | 1 << index
        fussy = self.flavor.threads != "prefer" or FULL_CORES in self.pinning
        pool, nodes = self.shared.mask & ~self.supply.unshared.mask, self.machine.nodes
        found = [0] * len(nodes)
        for (pinned, floating, size, emulator), cells in kinds.items():
            for at in self.usable:
                own, taken = nodes[at].cpus.mask, pinned + emulator
                if (own & free).bit_count() < taken or self._page(at, size) is None:
                    continue
                if floating:
                    lost = min(taken, (own & pool & free).bit_count())
                    if (own & pool).bit_count() - lost < floating:
                        continue
                if fussy:
                    pins = self._pins(at, own & free, pinned) if pinned else 0
                    if (pinned and not pins) or (emulator and not self._emulator(at, free & ~pins)):
                        continue
                found[at] |= cells
        return found

    def _ranks(self, fits: Sequence[int], free: int, option: Option | None) -> dict[int, int]:
        """Lowest first: as before, beside its devices, closest, sparing others', and fullness."""
        supply, nodes, memory = self.supply, self.machine.nodes, self.supply.memory[ORDINARY]
        wanted = [device for want in option.wants for device in want.free] if option else []
        beside = supply.count_per_node(wanted)
        pooled = supply.inventory.pooled_devices
        spared = {device.node for device in pooled if device.pci_address not in supply.held_devices}
        most = max(supply.inventory.memory[ORDINARY]) or 1
        sign, before = 1 if self.terms.strategy == "pack" else -1, self.before.cpus.mask
        ranks = {}
        for at in self.usable:
            if fits[at]:
                own = nodes[at].cpus.mask
                room = (own & free).bit_count() / own.bit_count() + memory[at] / most
                ranks[at] = (
                    sign * round(room * 32)  # coarse: a few firmware pages make no difference
                    + (1 << 8 if nodes[at].id in spared and not beside[at] else 0)
                    - (1 << 20 if beside[at] else 0)
                    - (1 << 21 if own & before else 0)
                )
        return ranks

    def nodes(self, fits: list[int], ranks: dict[int, int], seeds: Sequence[int]) -> list[int]:
        """Each cell's node: the seeds, and then the closest to the first of them."""
        first, count = (
            seeds[0] if seeds else min(ranks, key=ranks.__getitem__),
            len(self.flavor.cells),
        )
        if distances := self.machine.distances:
            ranks = {at: rank + (distances[first][at] << 10) for at, rank in ranks.items()}
        matching = Matching(fits, seeds)
        for at in sorted(ranks, key=ranks.__getitem__):
            if len(matching.node_of) < count and at not in seeds:
                matching.add(at)
        in_order = Matching(fits, sorted(matching.node_of.values())).node_of
        return [in_order[1 << cell] for cell in range(count)]

    def _cell(self, wish: Wish, at: int, free: int) -> tuple[Cell, int]:
        """With the mask of its dedicated CPUs. Its shared ones are settled later."""
        node, count, cpus = self.machine.nodes[at], wish.dedicated.mask.bit_count(), 0
        if count:
            own, earlier = node.cpus.mask & free, self.before.cpus.mask
            if (own & earlier).bit_count() >= count:
                cpus = self._pins(at, own & earlier, count)
            cpus = cpus or self._pins(at, own, count)
        ordered = _in_core_order(self.machine.cores_by_position[at], cpus)
        pins = tuple(zip(wish.dedicated, ordered, strict=True))
        page = self._page(at, wish.memory_bytes) or ORDINARY
        return Cell(node.id, wish.vcpus, pins, EMPTY, page, wish.memory_bytes), cpus

    def grant(self, nodes: Sequence[int], free: int, option: Option | None) -> Placement:
        machine, request, cells, own = self.machine, self.request, [], 0
        for wish, at in zip(self.flavor.cells, nodes, strict=True):
            cell, cpus = self._cell(wish, at, free)
            cells.append(cell)
            own |= cpus
        emulator = IdSet(self._emulator(nodes[0], free & ~own)) if self.isolates else EMPTY
        own |= emulator.mask
        mems, shared = IdSet.of(cell.node for cell in cells), self.shared - IdSet(own)
        for index, cell in enumerate(cells):
            if len(cell.pins) < cell.vcpus.mask.bit_count():
                cells[index] = cell._replace(shared=shared & machine.node(cell.node).cpus)
        floating = IdSet.union(cell.shared for cell in cells)
        if self.flavor.emulator == "share":
            near = shared & machine.cpus_of(mems)
            emulator = near if near - self.supply.unshared else shared
        placement = Placement(
            request.name,
            exclusive=bool(own),
            cpus=IdSet(own) or floating,
            mems=mems,
            memory=tuple(
                MemoryGrant(c.node, c.page_bytes, c.size_bytes) for c in cells if c.size_bytes
            ),
            cells=tuple(cells),
            emulator=emulator or IdSet(own) | floating,
        )
        if option:
            placement = self._with_devices(placement, nodes, option)
        return with_quota(placement, request)

    def _with_devices(
        self, placement: Placement, nodes: Sequence[int], option: Option
    ) -> Placement:
        machine = self.machine
        grants = cell_devices.choose(self.supply, option, nodes, self.before)
        anchors = [want.free[0] for want in option.wants if not want.granted]
        own = [machine.by_address[grant.pci_address] for grant in grants]
        own += map(self.supply.inventory.anchor, self.request.given)
        placement = placement._replace(
            mems=placement.mems | device_memory(machine, own),
            devices=grants,
            near=tuple(device.pci_address for device in anchors),
            preferred=option.reach == "node",
        )
        asked = {want.stock.name: want.amount for want in option.wants if want.granted}
        notes = (*surplus(asked, grants), *remarks(machine, placement, anchors))
        return placement._replace(notes=notes)

    def attempt(self, free: int) -> Placement | tuple[int, bool, str]:
        """Or else the cells that have a node, whether it is proven, and any other cause."""
        fits, request, count = self.fits(free), self.request, len(self.flavor.cells)
        whole = Matching(fits)
        for at in self.usable:
            if fits[at] and len(whole.node_of) < count:
                whole.add(at)
        if len(whole.node_of) < count:
            return whole.taken, True, ""
        if not request.is_tied:
            return self.grant(self.nodes(fits, self._ranks(fits, free, None), ()), free, None)
        search, policy = Search(fits, count), cell_devices.pci_policy(request, self.terms)
        cause = f"its cells fit, but on no nodes that have its devices ({PCI_POLICY}={policy})"
        for option in cell_devices.options(self.supply, request, self.terms):
            ranks, search.steps = self._ranks(fits, free, option), search.steps + 1
            seeds = search.seeds(option.needs, option.zone_of, sorted(ranks, key=ranks.__getitem__))
            try:
                if seeds is not None:
                    return self.grant(self.nodes(fits, ranks, seeds), free, option)
            except Unfit as error:
                return whole.taken, False, str(error)
            if search.gave_up:
                return whole.taken, False, "the search for nodes with its devices gave up"
        return whole.taken, True, cause

    def miss(self, pool: IdSet, seated: int, proven: bool, cause: str) -> Miss:
        """Its demands are those of one cell that found no node, or else its devices'."""
        supply, flavor, count = self.supply, self.flavor, len(self.flavor.cells)
        index = min((~seated & seated + 1).bit_length() - 1, count - 1)
        wish = flavor.cells[index]
        pinned = len(wish.dedicated) + (self.isolates and not index)
        own = pool - supply.held_cpus if pinned else self.shared - supply.unshared
        cpus = Amount(
            supply.per_node(self.machine.cpus), supply.per_node(own), pinned or len(wish.vcpus)
        )
        demands = [Demand("cpus", "cpus", cpus)]
        page = flavor.page if isinstance(flavor.page, int) else self.pages[-1] if self.pages else 0
        size = wish.memory_bytes
        demands += (
            supply.memory_demands(0, {page: size}) if page else supply.memory_demands(size, {})
        )
        if cause:
            demands += supply.device_demands(self.request, self.terms)
        else:
            fitting = seated.bit_count()
            cause = "no node can hold its one cell"
            if count > 1:
                verb = "fits" if fitting == 1 else "fit"
                cause = f"{fitting} of the {count} cells {verb}, and each needs a node of its own"
            if len(self.usable) < count:
                cause += (
                    f"; this machine has {counted(len(self.usable), 'node')} with CPUs and memory"
                )
            if flavor.threads != "prefer":
                smt = "with" if flavor.threads == "require" else "without"
                cause += f"; thread policy {flavor.threads} takes free cores {smt} SMT"
            if pinned and FULL_CORES in self.pinning:
                cause += f"; {FULL_CORES} gives a cell whole cores only"
            if not self.pages:
                cause += "; it has no such hugepages"
        return Miss(self.request, self.terms, supply, demands, proven, cause)


def place_guest(
    supply: Supply, request: Request, terms: Terms, before: Holding
) -> Placement | Miss:
    flavor = flavor_of(request, supply.inventory.config.cpu_policy)
    if flavor.page == supply.machine.ordinary_page_bytes:
        flavor = flavor._replace(page="small")
    fitter, misses = _Fitter(supply, request, terms, flavor, before), []
    for pool in supply.cpu_pools(terms._replace(exclusive=True)):
        outcome = fitter.attempt(pool.mask & ~supply.held_cpus.mask)
        if isinstance(outcome, Placement):
            return outcome
        misses.append((pool, *outcome))
    return fitter.miss(*max(misses, key=lambda miss: miss[1].bit_count()))
