import json

from seatrial_aggregator.analysis.report import analyze
from tests.support.logs import dcgm_document


def test_a_performance_error_does_not_pass_and_names_the_test_to_repeat(tmp_path):
    slow = {"entity_id": 3, "status": "Fail", "warnings": [{"error_id": 50, "warning": "slow"}]}
    path = tmp_path / "dcgm.json"
    document = dcgm_document({"name": "targeted_stress", "results": [slow]})
    path.write_text(json.dumps(document, indent=1))
    [file] = analyze([path]).to_json()["files"]
    assert (file["status"], file["testsToRepeat"]) == ("unknown", ["targeted_stress"])
