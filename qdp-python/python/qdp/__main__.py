"""`python -m qdp`."""

import sys

from qdp._command import main

sys.exit(main())
