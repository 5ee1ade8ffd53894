import sys

from networking_fastsg.sandbox.main import main

sys.exit(main())
