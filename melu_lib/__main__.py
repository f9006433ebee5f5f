import sys

from melu_lib.cli import main

sys.exit(main())
