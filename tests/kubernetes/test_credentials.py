"""The kubeconfigs that real clusters hand out, read as kubectl reads them."""

import json
import os
import sys

import pytest
import yaml

from seatrial.client.kubernetes import KubeClient
from seatrial_aggregator.kube.client.credentials import load_credentials
from seatrial_common.errors import InputError
from tests.support.control_plane import LOOPBACK
from tests.support.ports import free_port


@pytest.fixture
def token(control_plane):
    return yaml.safe_load(control_plane.kubeconfig.read_text())["users"][0]["user"]["token"]


@pytest.fixture
def kubeconfig(control_plane, tmp_path):
    def write(user=None, *, name="test", current=True):
        document = yaml.safe_load(control_plane.kubeconfig.read_text())
        document["users"][0]["user"] = user or document["users"][0]["user"]
        document["contexts"][0]["name"] = document["contexts"][0]["context"]["namespace"] = name
        document["current-context"] = name if current else ""
        (tmp_path / name).write_text(yaml.safe_dump(document))
        return tmp_path / name

    return write


def can_list(path, context=None):
    return json.loads(KubeClient(path, context, None).certifications())["certifications"] == []


def plugin(program):
    version = "client.authentication.k8s.io/v1beta1"
    return {"exec": {"apiVersion": version, "command": sys.executable, "args": ["-c", program]}}


def test_of_several_files_the_first_chooses_the_context(kubeconfig, tmp_path, monkeypatch):
    (tmp_path / "empty").touch()
    files = [tmp_path / "gone", tmp_path / "empty", kubeconfig(name="lab"), kubeconfig(name="live")]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, files)))
    assert load_credentials().namespace == "lab"
    assert load_credentials(context="live").namespace == "live"


def test_with_no_current_context_one_must_be_named(kubeconfig):
    path = kubeconfig(current=False)
    assert can_list(path, "test")
    with pytest.raises(InputError, match="Choose one with --context"):
        can_list(path)


def test_a_token_file_may_end_with_a_newline(kubeconfig, token, tmp_path):
    (tmp_path / "token").write_text(f"{token}\n")
    assert can_list(kubeconfig({"tokenFile": "token"}))


def test_a_credential_plugin_is_run_and_its_failure_is_named(kubeconfig, token):
    version = plugin("")["exec"]["apiVersion"]
    answer = {"apiVersion": version, "kind": "ExecCredential", "status": {"token": token}}
    assert can_list(kubeconfig(plugin(f"print({json.dumps(answer)!r})")))
    with pytest.raises(InputError, match="gave no credentials"):
        can_list(kubeconfig(plugin("raise SystemExit(1)")))


def test_a_stale_token_is_said_to_be_one(kubeconfig):
    with pytest.raises(InputError, match="may have expired"):
        can_list(kubeconfig({"token": "stale"}))


def test_no_proxy_is_honoured(kubeconfig, monkeypatch):
    monkeypatch.setenv("https_proxy", f"http://{LOOPBACK}:{free_port()}")
    monkeypatch.setenv("no_proxy", "127.0.0.0/8")
    assert can_list(kubeconfig())
    monkeypatch.setenv("no_proxy", "elsewhere.example")
    with pytest.raises(InputError, match="cannot reach"):
        can_list(kubeconfig())


@pytest.mark.parametrize("text", ["", "- a list", "{unclosed", "contexts: 7\ncurrent-context: a"])
def test_a_file_that_is_no_kubeconfig_is_named(tmp_path, text):
    (tmp_path / "config").write_text(text)
    with pytest.raises(InputError, match=str(tmp_path / "config")):
        load_credentials(tmp_path / "config")
