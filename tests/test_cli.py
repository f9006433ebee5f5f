import subprocess
import sys

from support import ROOT


def test_help_imports_neither_torch_nor_pandas():
    code = (
        "import sys; from melu_lib.cli import main\n"
        "try: main(['run', '--help'])\n"
        "finally: print('loaded:', {'torch', 'pandas'} & sys.modules.keys())"
    )
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0 and "--epochs" in done.stdout
    assert done.stdout.endswith("loaded: set()\n")
