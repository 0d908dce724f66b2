import sys

from stanch.cli.main import main

sys.exit(main())
