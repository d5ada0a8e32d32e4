"""The recipes in docs/pipelines.md, as they are written."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from stage import DEADLINE, DOORBELL, ROOT, TOKEN

RECIPES = re.findall(r"(?s)```sh\n(.*?)```", (ROOT / "docs/pipelines.md").read_text())


@pytest.mark.parametrize("number", range(3))
def test_a_recipe_passes_a_good_change_and_fails_a_bad_one_with_its_cause(stage, tmp_path, number):
    env = os.environ | {"DOORBELL_SERVER": stage.url, "DOORBELL_TOKEN": TOKEN, "KUBECONFIG": stage.kubeconfig}
    env |= {"PATH": f"{Path(DOORBELL).parent}:{env['PATH']}", "HOME": str(tmp_path)}

    def deploy(spec):
        metadata = {"name": "shop", "labels": {"test": "clients"}}
        app = {"apiVersion": "example.com/v1", "kind": "App", "metadata": metadata, "spec": spec}
        (tmp_path / "shop.yaml").write_text(json.dumps(app))
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "timeout": DEADLINE}
        return subprocess.run(["sh", "-c", RECIPES[number]], cwd=tmp_path, env=env, check=False, **options)

    good = deploy({"size": "small"})
    assert good.returncode == 0, good.stdout
    bad = deploy({})
    assert bad.returncode != 0 and "object.spec.size" in bad.stdout, bad.stdout
