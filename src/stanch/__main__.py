import os
import sys

# `python -m` puts the working folder first, where the user's files could take the place of modules that stanch needs.
if sys.path[0] == os.getcwd() and not __file__.startswith(os.path.join(sys.path[0], "stanch", "")):
    sys.path[0] = os.path.dirname(os.path.dirname(__file__))

from stanch.cli.main import main

sys.exit(main())
