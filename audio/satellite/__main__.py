import sys

from roomside.audio.satellite.main import main

sys.exit(main())
