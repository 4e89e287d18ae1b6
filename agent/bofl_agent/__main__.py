import sys

from bofl_agent.main import main

sys.exit(main())
