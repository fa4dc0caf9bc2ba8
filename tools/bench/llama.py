"""llama.cpp as a peer: its files, its benchmark, and its divergence from float32."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from harness import Bench, Failure, check, isolated, number_in, run_process

PROMPT, NEW_TOKENS, CONTEXT = 512, 32, 1024  # As in decode.c.
CACHE = CONTEXT + 2 * NEW_TOKENS


@dataclass(frozen=True)
class Llama:
    source: Path
    threads: int

    @staticmethod
    def of(bench: Bench) -> "Llama":
        if not bench.llama_cpp:
            raise Failure("give llama.cpp's source folder, which has its build in build/, with --llama-cpp")
        return Llama(bench.llama_cpp, bench.threads[-1])

    def run(self, *command: str | Path) -> str:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        check(done.returncode == 0, f"{command[0]} failed: {done.stderr[-500:]}")
        return done.stdout + done.stderr

    def file(self, checkpoint: Path, folder: Path, kind: str) -> Path:
        path = folder / f"{kind}.gguf"
        if not path.exists() and kind == "F32":  # -E leaves out a torchvision on PYTHONPATH, which may not load.
            self.run(
                sys.executable,
                "-E",
                self.source / "convert_hf_to_gguf.py",
                checkpoint,
                "--outtype=f32",
                f"--outfile={path}",
            )
        if not path.exists():
            self.run(self.source / "build/bin/llama-quantize", self.file(checkpoint, folder, "F32"), path, kind)
        return path

    def speeds(self, path: Path, context: int) -> dict[str, float]:
        """As decode.c prints them. The peak is that of the hungriest of the three tests."""
        command: list[str | Path] = [
            self.source / "build/bin/llama-bench",
            "-m",
            path,
            "-t",
            str(self.threads),
            "-r",
            "1",
            "-o",
            "json",
        ]
        tests = {"prompt": (PROMPT, 0, 0), "early": (0, NEW_TOKENS, 0), "late": (0, NEW_TOKENS, context)}
        runs = {
            name: isolated(run_process, [*command, "-p", str(p), "-n", str(n), "-d", str(d)])
            for name, (p, n, d) in tests.items()
        }
        rates = {name: float(json.loads(run.output)[0]["avg_ts"]) for name, run in runs.items()}
        return rates | {"peak_mib": max(run.peak_mib for run in runs.values())}

    def divergence(self, path: Path, text: Path) -> float:
        """Over the second half of each 512 tokens."""
        base = text.with_suffix(".logits")
        command = (
            self.source / "build/bin/llama-perplexity",
            "-c",
            str(PROMPT),
            "-t",
            str(self.threads),
            "--kl-divergence-base",
            base,
        )
        if not base.exists():
            self.run(*command, "-m", path.with_name("F32.gguf"), "-f", text)
        return number_in(self.run(*command, "-m", path, "--kl-divergence"), r"Mean +KLD: +#")
