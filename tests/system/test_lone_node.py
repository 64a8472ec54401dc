"""A node with no partner is ready on a loaded check, which a site's own check is not."""

from tests.agent.workloads.certifying import certify
from tests.support.cluster import Services, start_cpu_agents
from tests.support.site_checks import install


def test_a_pass_of_a_site_check_does_not_make_a_lone_node_ready(tmp_path):
    catalog = tmp_path / "catalog"
    install(catalog, "ours", "echo OK", runAs="category")
    with Services(tmp_path) as services:
        services.start_aggregator(f"--catalog={catalog}")
        start_cpu_agents(services, ["n0"], f"--catalog={catalog}")
        certify(services, ["site/ours"], ["n0"])
        [node] = services.json("nodes")["nodes"]
        assert [one["status"] for one in node["certifications"]] == ["passed"]
        assert node["isWithoutPartner"]
        assert (node["reasonCode"], node["needs"]) == ("NotCertified", ["compute/gemm"])
