"""Where a job's ranks ran, from whatever lines happen to say."""

from dataclasses import dataclass, field

from seatrial_catalog.readers.host_names import short_name

MAX_RANKS = 1 << 18


@dataclass(slots=True)
class Placement:
    hosts: dict[str, str] = field(default_factory=dict)
    """Each host's first spelling, by its short name."""
    rank_hosts: dict[int, str] = field(default_factory=dict)
    address_hosts: dict[str, str] = field(default_factory=dict)
    """Empty for an address that several hosts have, such as a container bridge's."""
    process_ranks: dict[tuple[str, int], tuple[int, int]] = field(default_factory=dict)
    """By short name and pid: the size of its largest communicator, and its rank in that."""
    world_size: int = 0
    """As a line states it."""
    ranks_seen: int = 0
    """One more than the highest rank that any line names."""

    def add_host(self, host: str) -> None:
        if len(self.hosts) < MAX_RANKS:
            self.hosts.setdefault(short_name(host), host)

    def add_rank(self, rank: int, host: str | None = None) -> None:
        if 0 <= rank < MAX_RANKS:
            self.ranks_seen = max(self.ranks_seen, rank + 1)
            if host:
                self.add_host(host)
                self.rank_hosts[rank] = host

    def add_address(self, address: str, host: str) -> None:
        if len(self.address_hosts) < MAX_RANKS:
            known = self.address_hosts.setdefault(address, host)
            if short_name(known) != short_name(host):
                self.address_hosts[address] = ""

    def add_process(self, host: str, pid: int, *, rank: int, size: int) -> None:
        process = short_name(host), pid
        self.add_host(host)
        self.add_world(size)
        if len(self.process_ranks) < MAX_RANKS and size > self.process_ranks.get(process, (0,))[0]:
            self.process_ranks[process] = size, rank

    def add_world(self, size: int) -> None:
        if size <= MAX_RANKS:
            self.world_size = max(self.world_size, size)

    def update(self, other: "Placement") -> None:
        for host in other.hosts.values():
            self.add_host(host)
        self.rank_hosts |= other.rank_hosts
        for address, host in other.address_hosts.items():
            self.add_address(address, host)
        for (host, pid), (size, rank) in other.process_ranks.items():
            self.add_process(host, pid, rank=rank, size=size)
        self.add_world(other.world_size)
        self.ranks_seen = max(self.ranks_seen, other.ranks_seen)

    def settle(self) -> None:
        """Only a communicator of the whole job numbers its ranks as the job does."""
        whole = max(self.world_size, self.ranks_seen)
        self.process_ranks = {at: own for at, own in self.process_ranks.items() if own[0] == whole}
        for (host, _), (_, rank) in self.process_ranks.items():
            self.rank_hosts.setdefault(rank, host)

    def rank_of(self, host: str | None, pid: int | None) -> int | None:
        own = self.process_ranks.get((short_name(self.name(host) or ""), pid or 0))
        return own[1] if own else None

    def name(self, host: str | None) -> str | None:
        """One spelling for a host, whether it is given by its address or any of its names."""
        if not host:
            return None
        host = self.address_hosts.get(host) or host
        return self.hosts.get(short_name(host), host)

    def host_of(self, rank: int | None) -> str | None:
        return None if rank is None else self.name(self.rank_hosts.get(rank))
