"""Adds a site check to a catalog, as an operator would."""

import yaml


def install(catalog, name, script, **fields):
    """`script` is the body of a shell script, unless it names its own interpreter."""
    folder = catalog / "checks"
    folder.mkdir(parents=True, exist_ok=True)
    program = folder / f"check-{name}"
    program.write_text(script if script.startswith("#!") else f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    definition = {"apiVersion": "seatrial.dev/v1alpha1", "kind": "SiteCheck", "name": name}
    (folder / f"{name}.yaml").write_text(
        yaml.safe_dump(definition | {"command": [program.name]} | fields)
    )
    return program
