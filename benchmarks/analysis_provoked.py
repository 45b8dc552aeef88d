"""Makes real tools fail, and scores the analysis of what they print. Needs the torch and jax extras.

    python benchmarks/analysis_provoked.py [--keep DIR]

A case is a category, a pattern that the first evidence line must match, and a shell script. Cases whose
tool is missing are left out. Downloads go to a server of this script's own, on loopback.
"""

# ruff: noqa: E501  (the cases are a table, one to a line)

import argparse
import io
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from greenlane.analysis import analyse_log


def script(code: str, command: str = "python a.py", name: str = "a.py") -> str:
    return f"cat > {name} <<'END'\n{code}\nEND\n{command}"


def test(body: str, imports: str = "os", flags: str = "") -> str:
    body = body.replace("\n", "\n    ")
    code = f"import {imports}, pytest\ndef test_out_of_memory_message(): pass\ndef test_it(tmp_path):\n    {body}"
    return script(code, f"pytest -v -p no:cacheprovider {flags} test_a.py", "test_a.py")


def ranks(body: str) -> str:
    start = "import datetime, os, time, torch, torch.distributed as d\n"
    start += "d.init_process_group('gloo', timeout=datetime.timedelta(seconds=8))\nrank = d.get_rank()\n"
    return script(
        start + body, "torchrun --nproc-per-node 2 --master-addr 127.0.0.1 --master-port $FREE a.py"
    )


def cmake(body: str, then: str = "") -> str:
    project = f"cmake_minimum_required(VERSION 3.20)\nproject(a CXX)\nenable_testing()\n{body}"
    return script(project, f"cmake -GNinja -B b . {then}", "CMakeLists.txt")


CTEST = "&& ctest --test-dir b --output-on-failure"
CASES = [
    ("build", "static assertion", script("template<int N> void f(){static_assert(N%8==0);}\nint main(){f<3>();}", "g++ -fdiagnostics-color a.cc", "a.cc")),
    ("build", "cannot find -l", script("int main(){}", "gcc a.c -lnccl_none", "a.c")),
    ("build", "unused variable", script("int main(){int x;}", "gcc -Wall -Werror a.c", "a.c")),
    ("build", "no_such.h", "echo '#include <no_such.h>' > a.cc\n" + cmake("add_executable(a a.cc)", "&& ninja -C b")),
    ("build", "CMake Error", cmake("find_package(NoSuchThing REQUIRED)")),
    ("build", "no such instruction", script('int main(){asm("frob %eax");}', "gcc a.c", "a.c")),
    ("build", "E0308", script('fn main(){let _x:u8="a";}', "rustc a.rs", "a.rs")),
    ("build", "cannot find symbol", script("class A{int f(){return y;}}", "javac A.java", "A.java")),
    ("dependency", "Could not find|No matching", "pip install --no-index fused-norm==9"),
    ("dependency", "cannot import name", test("pass", "os; from json import nothing; import sys")),
    ("dependency", "undefined symbol", script("int g(); int f(){return g();}", "gcc -shared -fPIC a.c -o a.so && python -c 'import ctypes; ctypes.CDLL(\"./a.so\")'", "a.c")),
    ("dependency", "Cannot find module", script("require('left-pad')", "node a.js", "a.js")),
    ("dependency", "PackageNotFoundError", script("import importlib.metadata as m; m.version('fused-norm')")),
    ("host_oom", "MemoryError", test("bytearray(2**50)")),
    ("host_oom", "bad_alloc", script("#include <vector>\nint main(){std::vector<char> v(1L<<50);}", "g++ a.cc && ./a.out", "a.cc")),
    ("host_oom", "OutOfMemoryError", script("class A{public static void main(String[] a){long[] x=new long[1<<28];}}", "java -Xmx64m A.java", "A.java")),
    ("host_oom", "Cannot allocate", script("import mmap; mmap.mmap(-1, 2**55)")),
    ("collective", "Timed out", ranks("time.sleep(30) if rank else d.barrier()")),
    ("collective", "EnforceNotMet|preamble|mismatch", ranks("d.all_reduce(torch.ones(4 + 4000 * rank)); d.barrier()")),
    ("collective", "Timed out|timed out", script("import datetime, os, torch.distributed as d\nd.TCPStore('127.0.0.1', int(os.environ['FREE']), 2, True, datetime.timedelta(seconds=1))")),
    ("numerical", "tolerance|Mismatched", test("numpy.testing.assert_allclose([1.0, 2.0], [1.0, 2.1])", "numpy")),
    ("numerical", "assert", test("assert 0.31 == pytest.approx(0.3)")),
    ("numerical", "assert|allclose", test("assert torch.allclose(torch.ones(300), torch.zeros(300))", "torch")),
    ("numerical", "assert|isfinite", test("assert torch.isfinite(torch.ones(3) / 0).all()", "torch")),
    ("numerical", "nan", script("import jax\njax.config.update('jax_debug_nans', True)\njax.numpy.log(-1.0)")),
    ("numerical", "not less", script("import unittest\nclass T(unittest.TestCase):\n  def test(s): s.assertLess(0.3614, 0.361)\nunittest.main()")),
    ("numerical", "assert", test("loss = jnp.float32(0.3614)\nassert loss < 0.361 and loss > 0", "jax.numpy as jnp")),
    ("checkpoint", "Weights only|Unsupported", test("torch.save(argparse.Namespace(), tmp_path / 'a')\ntorch.load(tmp_path / 'a')", "argparse, torch")),
    ("checkpoint", "state_dict|size mismatch", script("import torch.nn as n\nn.Linear(2, 3).load_state_dict(n.Linear(2, 4).state_dict())")),
    ("checkpoint", "EOFError", script("import torch\nopen('a.pt', 'w').close()\ntorch.load('a.pt')")),
    ("checkpoint", "Error", script("import os, numpy as n\nn.save('w.npy', n.ones(999))\nos.truncate('w.npy', 500)\nn.load('w.npy')")),
    ("timeout", "Timeout", test("time.sleep(30)", "time", "--timeout 1")),
    ("timeout", "Timeout", test("time.sleep(30)", "time", "--timeout 1 --timeout-method thread")),
    ("timeout", "Timeout", script("import faulthandler, time\nfaulthandler.dump_traceback_later(0.2, exit=True)\ntime.sleep(9)")),
    ("timeout", "Timeout", cmake("add_test(NAME slow COMMAND sleep 9)", f"{CTEST} --timeout 1")),
    ("timeout", "TimeoutError", script("import asyncio\nasyncio.run(asyncio.wait_for(asyncio.sleep(9), 0.1))")),
    ("crash", "Segmentation", test("ctypes.string_at(0)", "ctypes")),
    ("crash", "crashed|node down", test("os._exit(3)", flags="-n 1")),
    ("crash", "Sanitizer", script("int main(){int*p=new int;delete p;return *p;}", "g++ -fsanitize=address a.cc && ./a.out", "a.cc")),
    ("crash", "Floating", script("int main(int n,char**v){return 1%(n-1)+7/(n-1);}", "gcc a.c && ./a.out; exit", "a.c")),
    ("crash", "SIGABRT|Abort|exitcode: -6", ranks("os.abort() if rank else d.barrier()")),
    ("network", "503", "curl -fsS $SERVER/busy"),
    ("network", "503", "wget -t 1 $SERVER/busy"),
    ("network", "curl", "curl -sS $SERVER/short | tar xz"),
    ("network", "503", "git clone $SERVER/busy.git"),
    ("network", "refused", "pip --isolated install --retries 1 --index-url $CLOSED/simple fused-norm"),
    ("network", "503", script("import httpx, os\nhttpx.get(os.environ['SERVER'] + '/busy').raise_for_status()")),
    ("network", "incomplete", script("import os, urllib.request as r\nr.urlretrieve(os.environ['SERVER'] + '/short', 'w')")),
    ("disk", "No space", test("open('/dev/full', 'wb', 0).write(b'a')")),
    ("disk", "No space", script("int main(){}", "gcc -S a.c -o /dev/full", "a.c")),
    ("disk", "No space", "seq 99999 | gzip > /dev/full"),
    ("assertion", "assert", test("print('RuntimeError: CUDA out of memory')\nassert [1, 2] == [1, 3]")),
    ("assertion", "Regex", test("with pytest.raises(ValueError, match='No space left on device'):\n    int('x')")),
    ("assertion", "Expected", test("unittest.mock.Mock().assert_called_once()", "unittest.mock")),
    ("assertion", "Assertion", script("require('assert').strictEqual(1, 2)", "node a.js", "a.js")),
    ("assertion", "assert", test("assert 'Segmentation fault' in 'all is well'", flags="--tb=short")),
    ("exception", "KeyError", ranks("{}['mask'] if rank else d.barrier()")),
    ("exception", "SyntaxError", test("def (")),
    ("exception", "ZeroDivision", script("import logging\ntry: import apex\nexcept ImportError: logging.exception('no apex, falling back')\n1 / 0")),
    ("exception", "IndexError", test("subprocess.run([sys.executable, '-c', '[][0]'], check=True)", "subprocess, sys")),
    ("exception", "TypeError", script("import jax.numpy as j\nj.ones((2, 3)) @ j.ones((2, 3))")),
    ("exception", "Refused", script("class Refused(Exception): pass\nraise Refused('no such recipe')")),
    ("lint", "F821", script("print(ConnectionResetErr)", "ruff check --isolated a.py")),
    ("lint", "(?i)reformat", script("x=( 1 )", "ruff format --isolated --check a.py")),
    ("lint", "error", script("x: int = 'out of memory'", "mypy --cache-dir /dev/null a.py")),
    ("lint", "Diff in", script("fn main( ){}", "rustfmt --check a.rs", "a.rs")),
]  # fmt: skip


class BadServer(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(200 if self.path == "/short" else 503)
        self.send_header("Content-Length", "9999" if self.path == "/short" else "2")
        self.end_headers()
        self.wfile.write(b"\x1f\x8b")

    def log_message(self, *_: object) -> None:
        pass


def provoke(commands: str, server: str) -> bytes | None:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        free = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # Ours, and not listening.
        variables = {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "SERVER": server,
            "CLOSED": f"http://127.0.0.1:{closed.getsockname()[1]}",
            "FREE": str(free),
            "GLOO_SOCKET_IFNAME": "lo",
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "HOME": os.environ["HOME"],
        }
        done = subprocess.run(
            [shutil.which("bash") or "bash", "-o", "pipefail", "-c", f"ulimit -c 0\n{commands}"],
            cwd=folder,
            env=variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=300,
        )
    return None if done.returncode in (0, 127) else done.stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="save the logs here, and reuse those that are there")
    keep = parser.parse_args().keep
    server = ThreadingHTTPServer(("127.0.0.1", 0), BadServer)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    ran = categories = lines = 0
    for number, (category, pattern, commands) in enumerate(CASES):
        saved = keep and keep / f"{number:02}-{category}.log"
        log = (
            saved.read_bytes()
            if saved and saved.exists()
            else provoke(commands, f"http://127.0.0.1:{server.server_port}")
        )
        if log is None:
            print(f"{number:2} left out: its tool is missing or did not fail")
            continue
        if saved:
            saved.parent.mkdir(parents=True, exist_ok=True)
            saved.write_bytes(log)
        finding = analyse_log(io.BytesIO(log))
        first = log.split(b"\n")[finding.evidence[0] - 1].decode(errors="replace") if finding.evidence else ""
        line_is_right = re.search(pattern, first) is not None
        ran, categories, lines = ran + 1, categories + (finding.category == category), lines + line_is_right
        if finding.category != category or not line_is_right:
            print(f"{number:2} wanted {category} at /{pattern}/, got {finding.category} at {first[:120]!r}")
    print(f"{ran} logs: category right for {categories}, first evidence line right for {lines}")


if __name__ == "__main__":
    main()
