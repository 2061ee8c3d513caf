"""`python -m netsharp.cntk script.py ARGUMENTS` runs a CNTK program as Python itself would."""

import runpy
import sys
from pathlib import Path

from netsharp.cntk.standin import install_as_cntk


def main() -> None:
    usage = "usage: python -m netsharp.cntk SCRIPT.py [ARGUMENTS]"
    del sys.argv[0]
    if not sys.argv or sys.argv[0].startswith("-"):
        sys.exit(usage)
    script = Path(sys.argv[0])
    if script.suffix == ".ipynb":
        sys.exit("start the notebook with this line instead: import netsharp.cntk as C; C.install_as_cntk()")
    if not script.is_file():
        sys.exit(f"there is no file {script}\n{usage}")
    install_as_cntk()
    sys.path[0] = str(script.resolve().parent)
    runpy.run_path(str(script.absolute()), run_name="__main__")


if __name__ == "__main__":
    main()
