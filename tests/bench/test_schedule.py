"""The order in which compare.py works on a card, with fakes for both sides."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

BENCH = Path(__file__).resolve().parents[2] / "bench"

# Both sides. A compiling peer and its pool leave their ids in files, and cannot finish before the
# last kernel row has been timed. Each turn notes the state that they are in.
FAKE_SIDE = """#!{python}
import json, os, subprocess, sys, time
from pathlib import Path
folder = Path({folder!r})
if "--list" in sys.argv:
    kinds = dict(a="gpt2_step", b="linear", c="convolution", d="linear", e="linear")
    same = dict(sizes=[1], dtype="bfloat16", tf32=False, peer="P", target=1, on="cuda:0")
    same |= dict(device="card", compute_units=1, memory_bytes=0, is_software=False)
    print(json.dumps([dict(same, id=name, kind=kind) for name, kind in kinds.items()]))
    sys.exit()
def states():
    ids = (folder / "ids").read_text().split()
    return "".join(Path(f"/proc/{{id}}/stat").read_text().split(") ")[1][0] for id in ids)
def await_file(name):
    while not (folder / name).exists():
        time.sleep(0.01)
for line in sys.stdin:
    request, answer = json.loads(line), dict()
    action = request["do"]
    name = request.get("id") or request.get("row", dict()).get("id") or name
    if action in ("describe", "prepare") and "id" in request:
        answer = dict(calls=1, inputs=[], launches=1, peak_bytes=1, flops=1, bytes=1)
    elif action == "prepare" and name == "a":
        pool = subprocess.Popen(["sleep", "600"], stdin=subprocess.DEVNULL)
        (folder / "draft").write_text(f"{{os.getpid()}} {{pool.pid}}")
        (folder / "draft").rename(folder / "ids")
        await_file("timed-e")
    elif action == "sample":
        await_file("ids")
        Path(request["path"]).touch()
    elif action == "check":
        answer = dict(difference=0)
    elif action == "time":
        (folder / f"timed-{{name}}").touch()
        answer = dict(us=2 if "--serve" in sys.argv else 3, states=states())
    print(json.dumps(answer), flush=True)
"""


def test_compilers_work_beside_other_rows_but_never_during_a_turn(tmp_path):
    bench = shutil.copytree(BENCH, tmp_path / "bench")
    side = bench / "peer.py"
    side.write_text(FAKE_SIDE.format(python=sys.executable, folder=str(tmp_path)))
    side.chmod(0o755)
    options = ["--tenslet", side, "--jobs=2", "--seconds=0", "--no-ceilings", "--json=rows.json"]
    done = subprocess.run(
        [sys.executable, bench / "compare.py", *options], cwd=tmp_path, capture_output=True
    )
    assert done.returncode == 0, done.stdout + done.stderr

    rows = json.loads((tmp_path / "rows.json").read_text())
    assert [(row["id"], row["tenslet_us"], row["peer_us"]) for row in rows] == [
        (name, 2, 3) for name in "abcde"
    ]
    # T is the state of a stopped process, and Z of one that has ended.
    assert "T" not in rows[0]["states"]
    assert [row["states"] for row in rows[1:]] == ["TT"] * 4
    for number in (tmp_path / "ids").read_text().split():
        status = Path(f"/proc/{number}/stat")
        assert not status.exists() or ") Z" in status.read_text()
