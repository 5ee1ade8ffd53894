"""Reads the values of options that several commands have."""

import argparse
import ipaddress


def cidr(text: str) -> ipaddress.IPv4Network | ipaddress.IPv6Network:
    try:
        if "%" in text:
            raise ValueError(f"{text} has a zone")
        return ipaddress.ip_network(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
