import sys

from networking_fastsg.ctl.main import main

sys.exit(main())
