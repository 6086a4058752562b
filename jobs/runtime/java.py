"""Finding the Java that Spark needs."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from evenfeed.lake.errors import EvenfeedError

OLDEST = 17


def java_home() -> Path:
    """The first Java 17 or later of JAVA_HOME, PATH and the `java` folder of this Python environment."""
    candidates = [
        Path(os.environ.get("JAVA_HOME", ""), "bin/java"),
        Path(shutil.which("java") or "java"),
        Path(sys.prefix, "java/lib/jvm/bin/java"),
    ]
    for java in candidates:
        if java.is_absolute() and java.is_file():
            shown = subprocess.run([java, "-XshowSettings:properties", "-version"], capture_output=True, text=True)
            found = dict(re.findall(r"java\.(home|specification\.version) = (.+)", shown.stderr))
            if float(found.get("specification.version", 0)) >= OLDEST:
                return Path(found["home"])
    raise EvenfeedError(
        f"Spark needs Java {OLDEST} or later. Install it, or set JAVA_HOME. On Debian or Ubuntu, run: "
        "sudo apt-get install default-jre-headless"
    )
