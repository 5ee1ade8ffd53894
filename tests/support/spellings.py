"""The ways to write a MAC or a prefix that Neutron accepts, and stores as they are typed."""

import netaddr
from neutron_lib.api import validators


def _in_any_case(rng, text):
    return "".join(rng.choice((it.lower(), it.upper())) for it in text)


def _in_words(rng, digits, size, separator):
    """Each word keeps any number of its leading zeros."""
    words = [digits[at : at + size] for at in range(0, len(digits), size)]
    return separator.join((it.lstrip("0") or "0").zfill(rng.randint(1, size)) for it in words)


def macs(rng, mac):
    digits = f"{int(netaddr.EUI(mac)):012x}"
    grouped = [(2, ":"), (2, "-"), (4, ":"), (4, "-"), (4, "."), (6, ":"), (6, "-")]
    spelled = [digits, digits.removeprefix("0"), *(_in_words(rng, digits, *it) for it in grouped)]
    spelled = [_in_any_case(rng, it) for it in spelled]
    return [it for it in spelled if validators.validate_mac_address(it) is None]


def prefixes(rng, cidr):
    """Also with host bits, which mean nothing."""
    network = netaddr.IPNetwork(cidr).cidr
    address = network[rng.randrange(network.size)]
    addresses = [str(address)]
    if network.version == 6:
        digits, last = f"{int(address):032x}", netaddr.IPAddress(int(address) & 0xFFFFFFFF, 4)
        addresses += [
            _in_words(rng, digits, 4, ":"),
            f"{_in_words(rng, digits[:24], 4, ':')}:{last}",
        ]
    length = network.prefixlen
    ends = [f"/{it}" for it in (length, f"0{length}", f"+{length}", network.netmask)]
    ends += [""] if network.size == 1 else []
    spelled = [_in_any_case(rng, start + end) for start in addresses for end in ends]
    return [it for it in spelled if validators.validate_ip_or_subnet_or_none(it) is None]
