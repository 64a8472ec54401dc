"""The shapes of `dcgmi diag -j` in DCGM 3.1 to 4.x, brought to one."""

from typing import Annotated, Any

from pydantic import AliasChoices, BaseModel, BeforeValidator, Field, model_validator

ROOT_KEYS = ("DCGM Diagnostic", "DCGM GPU Diagnostic")
MONITOR, ISOLATE, CONFIG, RESET = 1, 2, 5, 6
"""DCGM's severities of an error."""


def _without_nulls(value: Any) -> Any:
    """3.x leaves a null for each test that it did not run."""
    if isinstance(value, list):
        return [item for item in value if item is not None]
    return [] if value is None else value


_Sparse = BeforeValidator(_without_nulls)


class DcgmError(BaseModel):
    text: str = Field("", validation_alias=AliasChoices("warning", "warnings"))
    error_id: int | None = None
    error_category: int | None = None
    error_severity: int | None = None


class DcgmResult(BaseModel):
    status: str = ""
    entity_group: str = "GPU"
    entity: int | str | None = Field(
        None, validation_alias=AliasChoices("entity_id", "gpu_id", "gpu_ids")
    )
    warnings: Annotated[list[DcgmError], _Sparse] = []

    @model_validator(mode="before")
    @classmethod
    def _list_the_warnings(cls, raw: Any) -> Any:
        """Before 3.3 there is one warning, as text, and its id stands beside it."""
        if not isinstance(raw, dict):
            return raw
        given = raw.get("warnings") or ([""] if raw.get("error_id") else [])
        beside = {key: value for key, value in raw.items() if key.startswith("error_")}
        items = given if isinstance(given, list) else [given]
        listed = [{**beside, "warning": item} if isinstance(item, str) else item for item in items]
        return {**raw, "warnings": listed}

    @property
    def entities(self) -> list[str]:
        return [] if self.entity is None else str(self.entity).replace(",", " ").split()


class Test(BaseModel):
    name: str
    results: Annotated[list[DcgmResult], _Sparse] = []
    test_summary: DcgmResult | None = None


class DcgmCategory(BaseModel):
    category: str = ""
    tests: Annotated[list[Test], _Sparse] = []


class Diagnostic(BaseModel):
    test_categories: Annotated[list[DcgmCategory], _Sparse] = []
    runtime_error: str | None = None
    version: str | None = None


class _Part(BaseModel):
    device_id: str = ""


class _EntityGroup(BaseModel):
    entities: Annotated[list[_Part], _Sparse] = []


class _Metadata(BaseModel):
    version: str | None = None


class DcgmDocument(BaseModel):
    diagnostic: Diagnostic | None = Field(None, validation_alias=AliasChoices(*ROOT_KEYS))
    iterations: Annotated[list["DcgmDocument"], _Sparse] = []
    overall: str = Field("", validation_alias="Overall Result")
    warning: str = Field("", validation_alias="Warning")
    version: str | None = None
    metadata: _Metadata = _Metadata()
    gpu_device_ids: list[str] | str = Field([], validation_alias="GPU Device IDs")
    entity_groups: Annotated[list[_EntityGroup], _Sparse] = []

    @property
    def device_ids(self) -> set[str]:
        old = self.gpu_device_ids
        ids = old.replace(",", " ").split() if isinstance(old, str) else old
        new = [entity.device_id for group in self.entity_groups for entity in group.entities]
        return {device.lower() for device in [*ids, *new] if device}
