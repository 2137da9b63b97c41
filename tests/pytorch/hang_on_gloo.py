"""Hangs a real PyTorch job on Gloo, and checks that Topo names the rank from its dumps.

It needs PyTorch 2.8 or later and kubectl-topo, and no GPU.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RANKS = 4
ABSENT = 2


def run_rank(rank: int, folder: Path) -> None:
    """Runs all-reduces, of which one rank leaves out the last, and saves both forms of dump."""
    import torch
    import torch.distributed as dist

    store = f"file://{folder}/store"
    dist.init_process_group("gloo", init_method=store, rank=rank, world_size=RANKS)
    tensor = torch.ones(8)
    for _ in range(3):
        dist.all_reduce(tensor)
    if rank != ABSENT:
        dist.all_reduce(tensor, async_op=True)
    time.sleep(2)
    recorder = torch._C._distributed_c10d
    (folder / "pickle" / f"trace_{rank}").write_bytes(recorder._dump_fr_trace())
    (folder / "json" / f"trace_{rank}.json").write_bytes(recorder._dump_fr_trace_json())
    # A rank that ended would end the others' wait before they have saved it.
    while len(list((folder / "json").iterdir())) < RANKS:
        time.sleep(0.1)
    os._exit(0)


def is_named(topo: str, dumps: Path) -> bool:
    """Prints the verdict on one folder, and says whether it is the right one."""
    command = [topo, "collectives", "--logs", str(dumps), "-o", "json"]
    verdicts = json.loads(subprocess.check_output(command))["verdicts"]
    print(f"{dumps.name}: {[verdict['message'] for verdict in verdicts]}")
    found = [(it["cause"], [who["rank"] for who in it["culprits"]]) for it in verdicts]
    return found == [("RankAbsent", [ABSENT])]


def main() -> int:
    """Returns 0 if Topo names the absent rank from both forms."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--topo", default="kubectl-topo", help="the program to check")
    parser.add_argument("--rank", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.rank:
        run_rank(int(options.rank[0]), Path(options.rank[1]))
    folder = Path(tempfile.mkdtemp(prefix="topo-gloo-"))
    forms = [folder / "pickle", folder / "json"]
    for form in forms:
        form.mkdir()
    variables = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "TORCH_FR_BUFFER_SIZE": "2000"}
    commands = [[sys.executable, __file__, "--rank", str(it), str(folder)] for it in range(RANKS)]
    ranks = [subprocess.Popen(command, env=variables) for command in commands]
    try:
        for rank in ranks:
            rank.wait(timeout=180)
    finally:
        for rank in ranks:
            rank.kill()
    outcomes = [is_named(options.topo, form) for form in forms]
    print(f"The dumps are in {folder}.")
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
