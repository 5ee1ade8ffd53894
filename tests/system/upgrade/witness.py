"""Python runs this as `sitecustomize`. It notes the file of each module of ours that is imported.

The environment only says what a process was told to run. This says what it did run.
"""

import os
import sys


class Witness:
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        if name.partition(".")[0] != "networking_fastsg":
            return None
        for finder in sys.meta_path:
            if finder is not cls and (spec := finder.find_spec(name, path, target)):
                with open(os.environ["FASTSG_IMPORT_LOG"], "a") as log:
                    log.write(f"{spec.origin}\n")
                return spec
        return None


sys.meta_path.insert(0, Witness)
