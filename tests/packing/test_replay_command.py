"""`gpupack replay`, on files as people write them."""

import io
import json
import sys

import pytest

from cluster.errors import GpupackError
from gpupack import cli
from gpupack.replay.run import POLICIES
from gpupack.replay.trace import Shape, TraceNode, TracePod, read_nodes, read_pods

NODES = (
    "sn,cpu_milli,memory_mib,gpu,model\nsmall,16000,65536,1,T4\nlarge,64000,262144,2,A10\ncpu,8000,8192,0,\n"
)
HEADER = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec\n"
PODS = (
    HEADER + "pair,1000,1024,2,1000,\nhalf,1000,1024,1,500,T4|L4\nweb,500,512,0,0,\nlate,1000,1024,1,600,\n"
)


@pytest.fixture
def replay(tmp_path, monkeypatch, capsys):
    """Runs the command in a folder that has the two files. Returns its exit code and what it printed."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "nodes.csv").write_text(NODES)
    (tmp_path / "pods.csv").write_text(PODS)

    def run(*flags):
        monkeypatch.setattr(
            sys, "argv", ["gpupack", "replay", "--nodes=nodes.csv", "--pods=pods.csv", *flags]
        )
        with pytest.raises(SystemExit) as ended:
            cli.main()
        return ended.value.code, capsys.readouterr().out

    return run


def test_in_order_it_writes_a_row_for_each_pod(replay, tmp_path):
    code, out = replay("--in-order", "--placements=out.csv")
    assert code == 0
    assert [line.split()[:3] for line in out.splitlines()[-4:]] == [
        [policy, "83.33", "1"] for policy in ("random", "best-fit", "fgd", "pack")
    ]
    expected = "name,node,cards\npair,large,0|1\nhalf,small,0\nweb,large,\nlate,,\n"
    assert (tmp_path / "out.csv").read_text() == expected
    assert replay("--in-order", "--policy=gpupack", "--placements=-") == (0, expected)


@pytest.mark.parametrize("policy", POLICIES)
def test_a_model_s_whole_name_means_only_that_model(replay, tmp_path, policy):
    nodes = "sn,cpu_milli,memory_mib,gpu,model\nbig,9,9,1,A100-80GB\nplain,9,9,1,A100\nt,9,9,1,Tesla T4\n"
    (tmp_path / "nodes.csv").write_text(nodes)
    specs = ("A100", "A100", "t4", "H100")
    (tmp_path / "pods.csv").write_text(HEADER + "".join(f"p,1,1,1,1000,{spec}\n" for spec in specs))
    placed = replay("--in-order", f"--policy={policy}", "--placements=-")[1].split()[1:]
    assert placed == ["p,plain,0", "p,,", "p,t,0", "p,,"]


def test_it_says_when_pods_could_never_fit(replay, tmp_path):
    assert "no node" not in replay("--in-order")[1]
    (tmp_path / "pods.csv").write_text(PODS + "wide,1,1,3,1000,\nfussy,1,1,1,500,H100\n")
    assert "2 of the pods, such as wide, would fit no node" in replay("--in-order")[1]


def test_only_a_last_line_is_taken_for_a_total(tmp_path):
    (path := tmp_path / "pods.csv").write_text(HEADER + "total,1,1,1,500,\np,1,1,1,500,\nTotal,2,2,2,1000,")
    assert [pod.name for pod in read_pods(path)] == ["total", "p"]


def test_it_writes_json_and_a_plot(replay, tmp_path):
    code, out = replay("--seed=7", "--runs=2", "--policy=Best_Fit,pack", "--json=-", "--plot=plot.svg")
    policies = json.loads(out)["policies"]
    assert (code, list(policies)) == (0, ["best-fit", "pack"])
    runs = policies["pack"]["runs"]
    assert [each["seed"] for each in runs] == [7, 8]
    assert policies["pack"]["at130"] == pytest.approx((runs[0]["at130"] + runs[1]["at130"]) / 2)
    assert runs[0]["load"][-1] >= 130 > 100 >= runs[0]["allocated"][-1]
    assert "GPUs allocated" in (tmp_path / "plot.svg").read_text()


def test_its_options_reach_the_run(replay):
    found = json.loads(replay("--churn", "--replicas=4", "--cpu-pods=kube-scheduler", "--json=-")[1])
    assert (found["churn"], found["replicas"], found["cpuPods"]) == (True, 4, "kube-scheduler")
    assert 0 < found["policies"]["pack"]["steady"] <= 100


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--policy=best", "there is no policy 'best'. Choose from random, best-fit"),
        ("--seed=1 --in-order", "neither --seed nor --runs"),
        ("--placements=out.csv --runs=2", "describes one run"),
        ("--placements=pods.csv", "would be overwritten"),
        ("--json=missing/out.json", "there is no folder missing"),
        (f"--json=- --seed={2**64}", "a seed beyond 64 bits"),
        ("--json=.", "it is a folder"),
        ("--plot=plot.txt", "ends in one of .png"),
        ("--pods=absent.csv", "can't read absent.csv: No such file"),
        ("--pods=nodes.csv", "nodes.csv has no column name, num_gpu, gpu_milli"),
    ],
)
def test_bad_flags_are_refused_before_any_work(replay, tmp_path, flags, message):
    code, out = replay(*flags.split())
    assert message in code
    assert (out, (tmp_path / "pods.csv").read_text()) == ("", PODS)


def test_a_trace_with_no_gpu_pods_cannot_fill_a_cluster(replay, tmp_path):
    (tmp_path / "pods.csv").write_text(HEADER + "web,500,512,0,0,\n")
    assert "no pod asks for a GPU" in replay()[0]
    assert replay("--in-order")[0] == 0


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf"
        + HEADER.encode().replace(b"\n", b"\r\n")
        + b"\r\np,12000,1024,1,500,T4|L4\r\n,,,,,\r\n",
        (HEADER + "p,12000,1024,1,500,T4|L4").replace(",", "\t").encode("utf-16"),
        b"sep=;\nMy pods\n\nGPU Spec;Name;cpuMilli;Memory-MiB;Num GPU;gpu_milli;qos\n"
        b"L4 | T4|T4; p ;12 000;1024,0;1;500;LS",
        (
            HEADER + '# note\np,"12,000",1.024e3,1.0,+500,"T4,L4"\n' + HEADER + "Total,12000,1024,1,500,\n"
        ).encode(),
    ],
)
def test_files_are_read_as_spreadsheets_save_them(tmp_path, content):
    (path := tmp_path / "pods.csv").write_bytes(content)
    assert read_pods(path) == [TracePod("p", Shape(12000, 1024, 1, 500, ("L4", "T4")))]


def test_models_are_optional(tmp_path):
    (path := tmp_path / "nodes.csv").write_text("sn,cpu_milli,memory_mib,gpu\nn,1000,2048,4\n")
    assert read_nodes(path) == [TraceNode("n", 1000, 2048, 4, "")]


@pytest.mark.parametrize(
    ("read", "content", "message"),
    [
        (read_pods, "", "is empty"),
        (read_pods, HEADER, "lists no pods"),
        (read_pods, "PK\x03\x04", "workbook or an archive"),
        (read_pods, HEADER + "p,1,1,1,0.5,", "line 2: gpu_milli is '0.5', which is not a whole number"),
        (
            read_pods,
            HEADER + "\np,12.000,1,1,500,",
            "line 3: cpu_milli is '12.000', which could mean thousands",
        ),
        (read_pods, HEADER + "p,-1,1,1,500,", "is negative"),
        (read_pods, HEADER + "p,NaN,1,1,500,", "cpu_milli is 'NaN'"),
        (read_pods, HEADER + "p,1,16Gi,1,500,", "memory_mib is '16Gi', which is not a plain number"),
        (read_pods, HEADER + "p,1e30,1,1,500,", "too large"),
        (read_pods, HEADER + "p,1,1,1,1500,", "from 1 to 1000"),
        (read_pods, HEADER + "p,1,1,2,500,", "takes whole ones"),
        (read_pods, HEADER + "p,1,1,0,500,", "needs num_gpu 1"),
        (read_pods, HEADER + "p,1,1,1,500,?", "names no model"),
        (read_pods, HEADER + "p,1,1", "ends before the column num_gpu"),
        (read_pods, HEADER + "p,12,000,1,1,500,T4", "7 fields, and the header only 6"),
        (read_pods, HEADER + 'p,1,1,1,500,"T4\nq,1,1,1,500,\n', "quote"),
        (read_nodes, NODES + "small,1,1,1,T4", "line 5: the node small is listed twice"),
        (read_nodes, NODES + "milli,1,1,8000,T4", "counts a node's cards"),
        (read_nodes, "sn,cpu_milli,memory_mib,gpu\nn,1,1,0", "no node with a GPU"),
    ],
)
def test_a_bad_file_is_refused_with_the_line_and_the_cause(tmp_path, read, content, message):
    (path := tmp_path / "trace.csv").write_text(content)
    with pytest.raises(GpupackError) as error:
        read(path)
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("line", "names"),
    [
        ("#1,1,1,1,500,", ["#1"]),
        ("#train,1,1,1,500", ["#train"]),
        ("# left-out,1,1,1,500,", []),
        ("#a note", []),
        ("#a,note,with,many,commas,too", []),
        ("#exported,,,,,", []),
    ],
)
def test_a_row_whose_name_starts_with_a_hash_is_not_a_comment(tmp_path, line, names):
    (path := tmp_path / "pods.csv").write_text(f"{HEADER}{line}\nlast,1,1,1,500,\n")
    assert [pod.name for pod in read_pods(path)] == [*names, "last"]


def test_names_do_not_become_formulas(replay, tmp_path):
    (tmp_path / "nodes.csv").write_text("sn,cpu_milli,memory_mib,gpu\n@node,9,9,1\n")
    (tmp_path / "pods.csv").write_text(
        HEADER + "".join(f"{n},1,1,1,9,\n" for n in ("=1+1", "+a", "-a", "a=b"))
    )
    rows = replay("--in-order", "--policy=pack", "--placements=-")[1].split()[1:]
    assert rows == ["'=1+1,'@node,0", "'+a,'@node,0", "'-a,'@node,0", "a=b,'@node,0"]


def test_names_do_not_act_on_the_terminal(replay, tmp_path):
    name, shown = "[red]:smile:\x1b[2J\x9b\u202e", r"[red]:smile:\x1b[2J\x9b\u202e"
    (tmp_path / "pods.csv").write_text(f"{HEADER}{name},1,1,3,1000,\n", encoding="utf-8")
    assert shown in replay("--in-order")[1]
    assert replay("--in-order", "--placements=-")[1] == f"name,node,cards\n{shown},,\n"
    (tmp_path / "nodes.csv").write_text(NODES + f"{name},1,1,1,\n" * 2, encoding="utf-8")
    assert f"the node {shown} is listed twice" in replay("--in-order")[0]


def test_a_name_is_spelt_out_on_a_terminal_that_lacks_its_letters(replay, tmp_path, monkeypatch):
    (tmp_path / "pods.csv").write_text(HEADER + "Zoë,1,1,3,1000,", encoding="utf-8")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(shown := io.BytesIO(), encoding="ascii"))
    assert replay("--in-order")[0] == 0
    assert rb"such as Zo\xeb" in shown.getvalue()


def test_a_file_beyond_the_size_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("gpupack.replay.table._MAX_FILE_MIB", 1)
    (path := tmp_path / "pods.csv").write_text(PODS + "\n" * 2**20)
    with pytest.raises(GpupackError, match="larger than the limit of 1 MiB"):
        read_pods(path)
