"""The CRDs. Each spec comes from the models that the aggregator reads it with."""

from typing import Any, get_args

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import core_schema

from seatrial_catalog.entries import workload_run
from seatrial_catalog.spec import certification, job
from seatrial_catalog.spec.kubernetes import quantity_text
from seatrial_common.units import Bytes, Seconds

Schema = dict[str, Any]

_INT_OR_STRING = "x-kubernetes-int-or-string"
_RULES = "x-kubernetes-validations"
_ANY_OBJECT = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
_NUMBER = r"[0-9]+(\.[0-9]+)?"

_QUANTITIES = {
    get_args(Seconds)[1].func: {
        "description": "A duration such as 90s, 15m or 1h30m, or a whole number of seconds.",
        "pattern": f"^ *({_NUMBER} *|({_NUMBER} *(ms|s|m|h|d) *)+)$",
    },
    get_args(Bytes)[1].func: {
        "description": "A size such as 512M or 16G, in binary units, or a number of bytes.",
        "pattern": f"^ *{_NUMBER} *[KMGTkmgt]?([Ii]?[Bb]|[Ii])? *$",
    },
    quantity_text: {"description": "A Kubernetes quantity, such as 8, 500m or 10Ti."},
}

# A rule runs only on a value of the declared type. These are NVCRE's types, for the refused
# fields that are neither integers nor strings.
_REFUSED_TYPES: dict[str, Schema] = {
    "overrides": {"type": "array", "items": _ANY_OBJECT},
    "gemmFloorTFLOPS": {"type": "number"},
}

_MODEL_RULES: dict[type, tuple[str, str]] = {
    certification.Requirement: (
        "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
        "In and NotIn, and only they, take values",
    ),
    certification.CertificationSpec: (
        "has(self.categories) != has(self.suite)",
        "give exactly one of categories and suite",
    ),
    job.Framework: (
        "[has(self.torch), has(self.mpi), has(self.exec)].exists_one(given, given)",
        "give exactly one of torch, mpi and exec",
    ),
    job.Torch: ("has(self.script) != has(self.module)", "give exactly one of script and module"),
    job.Config: (
        "has(self.inline) != has(self.configMapRef)",
        "give exactly one of inline and configMapRef",
    ),
}


class _Structural(GenerateJsonSchema):
    """JSON Schema as Kubernetes takes it. Defaults are left to the aggregator."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> Schema:
        return self.generate_inner(schema["schema"])

    def nullable_schema(self, schema: core_schema.NullableSchema) -> Schema:
        # The API server drops a null, which is what the models make of one.
        return self.generate_inner(schema["schema"])

    def function_before_schema(self, schema: core_schema.BeforeValidatorFunctionSchema) -> Schema:
        if quantity := _QUANTITIES.get(schema["function"]["function"]):
            return {_INT_OR_STRING: True, **quantity}
        return super().function_before_schema(schema)

    def model_schema(self, schema: core_schema.ModelSchema) -> Schema:
        fields = super().model_schema(schema)
        # Kubernetes forbids this keyword beside `properties`, and checks for unknown fields itself.
        del fields["additionalProperties"]
        if issubclass(schema["cls"], certification.Options):
            fields["properties"] |= _refused(certification._UNSUPPORTED)
            pinned = {"rule": "self == 'Pinned'", "message": certification.NOT_UNPINNED}
            fields["properties"]["placement"] |= {_RULES: [pinned]}
        if schema["cls"] is workload_run.WorkloadRunSpec:
            fields["properties"] |= _refused(workload_run.UNSUPPORTED)
        if rule := _MODEL_RULES.get(schema["cls"]):
            fields[_RULES] = [{"rule": rule[0], "message": rule[1]}]
        return fields

    def dict_schema(self, schema: core_schema.DictSchema) -> Schema:
        if schema.get("values_schema", {}).get("type") == "any":
            return dict(_ANY_OBJECT)
        return super().dict_schema(schema)

    def literal_schema(self, schema: core_schema.LiteralSchema) -> Schema:
        choices = super().literal_schema(schema)
        if "const" in choices:
            choices["enum"] = [choices.pop("const")]
        return choices


def _refused(reasons: dict[str, str]) -> Schema:
    """Declared only to be refused: unless a client asks for strictness, the rest are pruned."""
    return {
        name: {
            **_REFUSED_TYPES.get(name, {_INT_OR_STRING: True}),
            "description": "Not supported.",
            _RULES: [{"rule": "false", "message": f"{name} is not supported: {why}. Remove it."}],
        }
        for name, why in reasons.items()
    }


def _inlined(schema: Schema, definitions: Schema) -> Schema:
    if reference := schema.get("$ref"):
        schema = definitions[reference.rpartition("/")[2]] | schema
    # Bounds on a quantity hold for its parsed value, which only the aggregator has.
    dropped = ("$ref", "$defs", "title", "gt", "ge", "le")
    result = {key: value for key, value in schema.items() if key not in dropped}
    for bound in ("minimum", "maximum"):
        # OpenAPI 3.0 writes an exclusive bound as a flag beside the bound.
        if (exclusive := f"exclusive{bound.title()}") in result:
            result |= {bound: result[exclusive], exclusive: True}
    for key in result.keys() & {"items", "additionalProperties"}:
        result[key] = _inlined(result[key], definitions)
    if properties := result.get("properties"):
        result["properties"] = {k: _inlined(v, definitions) for k, v in properties.items()}
    return result


def _spec(kind: str, model: type[BaseModel], description: str) -> Schema:
    schema = model.model_json_schema(schema_generator=_Structural)
    immutable = {"rule": "self == oldSelf", "message": f"spec is immutable. Create another {kind}."}
    rules = [*schema.get(_RULES, ()), immutable]
    return _inlined(schema, schema["$defs"]) | {"description": description, _RULES: rules}


def _object(required: str = "", /, **properties: Schema) -> Schema:
    schema = {"type": "object", "properties": properties}
    return schema | {"required": required.split()} if required else schema


def _string(description: str, **more: Any) -> Schema:
    return {"type": "string", "description": description, **more}


def _count(description: str) -> Schema:
    return {"type": "integer", "minimum": 0, "description": description}


def _reference(description: str) -> Schema:
    fields = _object("kind name", kind=_string("ConfigMap."), name=_string("In this namespace."))
    return fields | {"description": description}


def _status() -> Schema:
    generation = _count("The generation that this was written for.") | {"format": "int64"}
    condition = _object(
        "type status reason message lastTransitionTime",
        type=_string("InProgress, Succeeded, Failed or ValidationFailed.", maxLength=316),
        status=_string("Whether it holds.", enum=["True", "False", "Unknown"]),
        reason=_string("Why, for programs.", minLength=1, maxLength=1024),
        message=_string("Why, for people.", maxLength=32768),
        lastTransitionTime=_string("When its status last changed.", format="date-time"),
        observedGeneration=generation,
    )
    category = _object(
        "domain variant status",
        domain=_string("As in the spec."),
        variant=_string("As in the spec."),
        status=_string(
            "How far it has come.",
            enum=["Pending", "InProgress", "Succeeded", "Failed", "Incomplete"],
        ),
        succeededNodesRef=_reference("Lists the nodes that passed."),
        failedNodesRef=_reference("Lists the nodes that failed, with reasons."),
    )
    return _object(
        observedGeneration=generation,
        conditions={
            "type": "array",
            "items": condition,
            "x-kubernetes-list-type": "map",
            "x-kubernetes-list-map-keys": ["type"],
        },
        result=_string("As in the report.", enum=["PASSED", "FAILED", "INCOMPLETE", "RUNNING"]),
        progress=_string("What the run is doing, for people."),
        notes={"type": "array", "items": _string("Such as that an option has no effect.")},
        run=_string("The run's name in the fleet's state, in metrics and in logs."),
        aggregator=_string("The namespace of the aggregator that has taken it."),
        pool=_string("That aggregator's node pool, where the cluster has pools."),
        startTime=_string("When the run began.", format="date-time"),
        completionTime=_string("When the run ended.", format="date-time"),
        totalNodes=_count("Nodes in the target."),
        passedNodes=_count("Nodes that passed."),
        failedNodes=_count("Nodes that the evidence blames."),
        undecidedNodes=_count("Nodes that were tested, but neither cleared nor blamed."),
        untestedNodes=_count("Nodes that could not be tested."),
        fabricFaults=_count("Faults that lie between nodes."),
        reportRefs={"type": "array", "items": _reference("A part of the full report.")},
        categoryStatuses={"type": "array", "items": category},
    )


def certification_crd() -> Schema:
    asks = "What to run, and on which nodes. A category's own options win over these."
    return _crd(
        "Certification",
        "Tests nodes and the fabric between them. Deleting it cancels the run.",
        _spec("Certification", certification.CertificationSpec, asks),
        _status(),
    )


def workload_run_crd() -> Schema:
    asks = "The image to run, on which nodes, and what to read from its log."
    status = _status()
    status["properties"] |= {
        "succeededNodesRef": _reference("Lists the nodes that passed."),
        "failedNodesRef": _reference("Lists the nodes that failed, with reasons."),
        "detectedPlatform": _string("Such as aws or onprem."),
        "detectedGPUArchitecture": _string("Such as h100."),
        "resolvedGpusPerNode": _count("The GPUs that each pod asks for."),
    }
    return _crd(
        "WorkloadRun",
        "Runs an image across nodes, and judges it. Deleting it removes all that it created.",
        _spec("WorkloadRun", workload_run.WorkloadRunSpec, asks),
        status,
    )


def _crd(kind: str, description: str, asked: Schema, status: Schema) -> Schema:
    root = _object(
        "spec",
        apiVersion={"type": "string"},
        kind={"type": "string"},
        metadata={"type": "object"},
        spec=asked,
        status=status,
    )
    root["description"] = description
    plural = f"{kind.lower()}s"
    columns = [
        {"name": "Result", "type": "string", "jsonPath": ".status.result"},
        {"name": "Nodes", "type": "integer", "jsonPath": ".status.totalNodes"},
        {"name": "Passed", "type": "integer", "jsonPath": ".status.passedNodes"},
        {"name": "Failed", "type": "integer", "jsonPath": ".status.failedNodes"},
        {"name": "Fabric", "type": "integer", "jsonPath": ".status.fabricFaults"},
        {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
        {"name": "Progress", "type": "string", "jsonPath": ".status.progress", "priority": 1},
        {"name": "Run", "type": "string", "jsonPath": ".status.run", "priority": 1},
        {"name": "Pool", "type": "string", "jsonPath": ".status.pool", "priority": 1},
    ]
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.seatrial.dev"},
        "spec": {
            "group": "seatrial.dev",
            "scope": "Namespaced",
            "names": {
                "kind": kind,
                "listKind": f"{kind}List",
                "plural": plural,
                "singular": kind.lower(),
            },
            "versions": [
                {
                    "name": "v1alpha1",
                    "served": True,
                    "storage": True,
                    "subresources": {"status": {}},
                    "additionalPrinterColumns": columns,
                    "schema": {"openAPIV3Schema": root},
                }
            ],
        },
    }
