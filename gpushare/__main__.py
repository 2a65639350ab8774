import sys

from gpushare.cli.main import main

sys.exit(main())
