import sys

from steelyard_cli.main import main

sys.exit(main())
