"""Prints, as JSON, the names that operators' files depend on. It runs under either version."""

import importlib.metadata
import json


def main() -> None:
    points = importlib.metadata.distribution("networking-fastsg").entry_points
    [list_options] = points.select(group="oslo.config.opts")
    [list_rules] = points.select(group="oslo.policy.policies")
    offered = {
        "entry points": {f"{point.group} {point.name}": True for point in points},
        "options": {
            f"[{section}] {option.name}": option.default
            for section, options in list_options.load()()
            for option in options
        },
        "policies": {rule.name: [rule.check_str, rule.scope_types] for rule in list_rules.load()()},
    }
    print(json.dumps(offered))


if __name__ == "__main__":
    main()
