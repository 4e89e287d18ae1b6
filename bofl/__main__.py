import sys

from bofl.cli import main

sys.exit(main())
