import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from gpushare.cli.main import main
from tests.unit.admission.builders import ask, container, pod, review, workload

EXAMPLES = Path(__file__).parents[3] / "deploy/examples"
POD = pod(ask(gpu_memory="4Gi"))
YAML = yaml.safe_dump(POD)
ROW = {
    "kind": "Pod",
    "name": "p",
    "container": "main",
    "gpuCount": 1,
    "gpuMemoryMiB": 4096,
    "gpuPercent": None,
    "rdmaGbps": None,
    "computePercent": None,
    "computeLimitPercent": None,
    "computeClass": None,
}


@pytest.fixture
def check(tmp_path, capsys):
    def run(content, *flags):
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        file = tmp_path / "app.yaml"
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
        status = main(["check", "-o", "json", *flags, str(file)])
        out, err = capsys.readouterr()
        return status, json.loads(out), err

    return run


FORMS = {
    "yaml": YAML,
    "crlf and bom": YAML.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": YAML.encode("utf-16"),
    "trailing tabs": YAML.replace("\n", "\t\n"),
    "several documents": f"---\n# none\n---\napiVersion: v1\nkind: Service\n---\n{YAML}...\n---\n",
    "dates and equals signs": YAML + "status: {at: 2024-13-45, match: =}\n",
    "json with tabs and bom": json.dumps(POD, indent="\t").encode("utf-8-sig"),
    "json stream": json.dumps(pod()) + "\n" + json.dumps(POD),
    "list": {"apiVersion": "v1", "kind": "List", "items": [pod(), POD]},
    "pod list": {
        "apiVersion": "v1",
        "kind": "PodList",
        "items": [{"metadata": POD["metadata"], "spec": POD["spec"]}],
    },
    "exported": review(POD).object,
    "limit as a number": pod({}, container(limits={"gpushare.io/gpu-memory": 4096})),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_file_gives_the_same_answer(check, form):
    assert check(FORMS[form]) == (0, [ROW], "")


@pytest.mark.parametrize(
    "kind",
    ["Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "Job", "CronJob", "SomeOperatorsJob"],
)
def test_the_template_of_a_workload_is_read(check, kind):
    assert check(workload(kind, POD)) == (0, [ROW | {"kind": kind, "name": "w"}], "")


def test_each_task_of_a_volcano_job_is_read_though_they_share_a_container(check):
    status, rows, errors = check("""
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {generateName: train-}
spec:
  tasks:
    - template:
        metadata: {annotations: {gpushare.io/gpu-memory: 12.5%}}
        spec: &spec {schedulerName: volcano, containers: [{name: main}]}
    - template:
        metadata: {annotations: {gpushare.io/rdma-bandwidth: 100G}}
        spec: {<<: *spec}
""")
    unasked = ROW | {"kind": "Job", "name": "train-", "gpuMemoryMiB": None}
    assert rows == [unasked | {"gpuPercent": 12.5}, unasked | {"gpuCount": None, "rdmaGbps": 100}]
    assert (status, errors) == (0, "")


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12))
FAULTS = [
    (
        workload("Deployment", pod(ask(gpu_memory="8"))),
        'Deployment/w: spec.template.metadata.annotations[gpushare.io/gpu-memory]: "8" is',
    ),
    (pod(ask("mian", gpu_memory="4Gi")), 'no container "mian": did you mean "main"?'),
    (pod(ask(gpu_count=2)), 'only strings as annotations: write "2"'),
    (pod({}, container(limits={"gpushare.io/gpu-memory": 0.5})), "gpu-memory: 50%"),
    (pod("gpushare.io/gpu-memory:4Gi"), "Pod/p: metadata.annotations: this must be a mapping"),
    (pod({}, container(resources=ask(gpu_memory="4Gi"))), "asks for nothing here"),
    (pod({}, {"image": "x"}), "spec.containers[0].name: this is missing"),
    (YAML.replace("  name: p", "  annotations: {}"), 'line 6: "annotations" is given twice'),
    (json.dumps(POD).replace('"spec"', '"metadata": {}, "spec"'), '"metadata" is given twice'),
    (
        {"apiVersion": "gpushare.io/v1alpha1", "kind": "GPUQuota", "metadata": {"name": "q"}},
        "GPUQuota/q: spec: it applies to no namespace",
    ),
    ({"apiVersion": "gpushare.io/v1alpha1", "kind": "GpuQuota"}, "kinds are GPUQuota and"),
    ({"apiVersion": "gpushare.io/v1", "kind": "GPUPool"}, "write gpushare.io/v1alpha1"),
    (POD | {"kind": "pod"}, "kind: did you mean Pod?"),
    ("a:\n\tb: c", "line 2 has a tab as indentation"),
    ("a:\u00a0b\nc: d", "line 1 has a no-break space"),
    ("just text", "document 1: this must be a mapping"),
    ("a: b", "document 1: kind: this is missing"),
    ("a: b\n c: d", "line 2, column 3: not valid YAML or JSON"),
    ("a: !!python/name:os.getcwd", "not valid YAML"),
    (b"a: b\nc: \xe9", "line 2 is not UTF-8"),
    ("[" * 100_000, "limit of 100 levels"),
    ("a: " + "[" * 200 + "]" * 200, "limit of 100 levels"),
    (BOMB, "aliases expand"),
    ("&a [*a]", "aliases expand"),
]


@pytest.mark.parametrize(("content", "explanation"), FAULTS, ids=[text for _, text in FAULTS])
def test_a_fault_names_its_file_object_and_field(check, content, explanation):
    status, rows, errors = check(content)
    assert (status, rows) == (1, [])
    assert "app.yaml: " in errors
    assert explanation in errors


def test_a_warning_does_not_fail_the_check(check):
    status, rows, errors = check(workload("Job", pod(), ask(gpu_memory="4Gi")))
    assert (status, rows) == (0, [])
    assert errors.startswith("warning: ")


def test_the_context_overhead_can_be_given(check):
    assert check(POD, "--context-overhead", "4Gi")[0] == 1
    assert check(pod(ask(gpu_memory="64Mi")), "--context-overhead", "0")[0] == 0


def test_one_bad_file_or_object_does_not_hide_the_others(tmp_path):
    documents = yaml.safe_dump_all([pod(ask(gpu_memory="lots")), pod(ask(gpu_count="2"))])
    command = [sys.executable, "-m", "gpushare", "check", str(tmp_path / "absent"), "-"]
    done = subprocess.run(command, input=documents, capture_output=True, text=True)
    assert done.returncode == 1
    assert "absent: cannot be read" in done.stderr
    assert "standard input: Pod/p" in done.stderr
    assert done.stdout.splitlines()[1].split() == ["Pod/p", "main", "2", "whole", "-", "-"]


def test_the_examples_draw_no_complaint(capsys):
    assert main(["check", *map(str, sorted(EXAMPLES.glob("*.yaml")))]) == 0
    assert capsys.readouterr().err == ""


ARGO = """
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: argo}
spec:
  templates:
    - name: train
      metadata: {annotations: {gpushare.io/gpu-memory: 4Gi}}
      container: {image: x, resources: {limits: {nvidia.com/gpu: 2}}}
"""
TRAIN_JOB = """
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata: {name: trainjob}
spec:
  trainer: {numNodes: 2, resourcesPerNode: {limits: {gpushare.io/gpu-memory: 8Gi}}}
"""


def test_requests_are_found_in_kinds_with_no_pod_template(check):
    status, rows, _ = check(f"{ARGO}---{TRAIN_JOB}")
    found = [(row["name"], row["gpuCount"], row["gpuMemoryMiB"]) for row in rows]
    assert (status, found) == (0, [("argo", 2, 4096), ("trainjob", 1, 8192)])


def test_mistakes_are_found_in_kinds_with_no_pod_template(check):
    wrong = f"{ARGO.replace('4Gi', 'lots')}---{TRAIN_JOB.replace('memory', 'memroy')}"
    status, rows, errors = check(wrong)
    assert (status, rows) == (1, [])
    assert 'spec.templates[0].metadata.annotations[gpushare.io/gpu-memory]: "lots"' in errors
    assert "spec.trainer.resourcesPerNode.limits[gpushare.io/gpu-memroy]: unknown" in errors


def test_an_autoscalers_limits_are_no_request(check):
    limits = {"gpushare.io/gpu-memory": "640Gi", "gpushare.io/gpu-memory-blocks": 2560}
    status, rows, _ = check(other_kind(spec={"limits": limits}))
    assert (status, rows) == (0, [])


def other_kind(**fields):
    return {"apiVersion": "example.com/v1", "kind": "Other", "metadata": {"name": "o"}, **fields}


@pytest.mark.parametrize(
    ("content", "nothing"),
    [
        (pod({}, container(limits={"nvidia.com/gpu": 1})), False),
        (pod({}, container(limits={"amd.com/gpu": 1})), False),
        (pod({"gpushare.com/gpu-memory": "4Gi"}), False),
        (pod(ask(gpu_memory="0")), False),
        (other_kind(spec={"executor": {"gpu": {"name": "nvidia.com/gpu", "quantity": 1}}}), False),
        (other_kind(spec={"limits": {"nvidia.com/gpu": "{{inputs.gpus}}"}}), False),
        (other_kind(data={"pod.yaml": YAML}), False),
        (pod({}, container(image="tensorflow/tensorflow:latest-gpu")), True),
    ],
)
def test_nothing_asks_is_said_only_where_no_gpu_is_mentioned(tmp_path, capsys, content, nothing):
    (tmp_path / "app.json").write_text(json.dumps(content))
    assert main(["check", str(tmp_path / "app.json")]) == 0
    assert ("Nothing here asks" in capsys.readouterr().out) is nothing


@pytest.mark.parametrize(
    ("value", "mib", "percent"), [("whole", None, 100), ("4Gi", 4096, None), ("0.5", None, 50)]
)
def test_a_namespace_default_stands_in_for_the_label(check, value, mib, percent):
    bare = pod({}, container(limits={"nvidia.com/gpu": 1}))
    rows = check(bare, "--namespace-default", value)[1]
    assert rows == [ROW | {"gpuMemoryMiB": mib, "gpuPercent": percent}]
    with pytest.raises(SystemExit, match="2"):
        check(bare, "--namespace-default", "8")


@pytest.mark.parametrize("size", ["4Gi", "\x1b[2Jlots"])
def test_a_files_text_cannot_steer_the_terminal(tmp_path, capsys, size):
    steering = pod(ask(gpu_memory=size, gpu_model="T4\x1b[2J"), container("\x1b[2Jmain"))
    steering["metadata"]["name"] = "\x1b]0;title\x07\x9b2J"
    (tmp_path / "app.json").write_text(json.dumps(steering))
    main(["check", str(tmp_path / "app.json")])
    shown = "".join(capsys.readouterr())
    assert "title" in shown
    assert shown.replace("\n", "").isprintable()
