"""Stand-ins for other projects' CRDs, with only the fields of theirs that Seatrial writes."""

from contextlib import contextmanager

from seatrial_catalog.jobs.render import API_VERSIONS


def _object(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


_TEXT, _COUNT = {"type": "string"}, {"type": "integer", "minimum": 0}
_SPECS = {
    "ComputeDomain": _object(
        numNodes=_COUNT, channel=_object(resourceClaimTemplate=_object(name=_TEXT))
    ),
    "PodGroup": _object(minMember=_COUNT, queue=_TEXT),
}


def _crd(kind):
    (group, version), plural = API_VERSIONS[kind].split("/"), f"{kind.lower()}s"
    schema = {"openAPIV3Schema": _object(spec=_SPECS[kind])}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
        },
    }


@contextmanager
def stand_in_crds(control_plane):
    crds = list(map(_crd, _SPECS))
    names = [f"crd/{crd['metadata']['name']}" for crd in crds]
    control_plane.apply(*crds)
    control_plane.kubectl("wait", "--for=condition=Established", *names)
    try:
        yield
    finally:
        control_plane.kubectl("delete", *names)
