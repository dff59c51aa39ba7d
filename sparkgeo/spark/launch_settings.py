"""What the user has already told Spark's launcher, which must be known before the JVM starts."""

import os
import re
import shlex
from itertools import pairwise
from pathlib import Path

import pyspark

_VARIABLES = {
    "spark.master": "MASTER",
    "spark.remote": "SPARK_REMOTE",
    "spark.driver.memory": "SPARK_DRIVER_MEMORY",
}
_FLAGS = {
    "spark.master": "--master",
    "spark.app.name": "--name",
    "spark.driver.memory": "--driver-memory",
    "spark.driver.extraJavaOptions": "--driver-java-options",
}
# A line of a Java properties file, whose key ends at a space, "=" or ":".
_PROPERTY = re.compile(r"^[ \t]*(spark\.[^\s=:]+)[ \t]*[=:]?[ \t]*(.*?)\s*?$", re.MULTILINE)


def launch_settings() -> dict[str, str]:
    """Return the settings in the environment, spark-defaults.conf and PYSPARK_SUBMIT_ARGS."""
    words = shlex.split(os.environ.get("PYSPARK_SUBMIT_ARGS", ""))
    given = [
        word.partition("=")[::2] if "=" in word else (word, following)
        for word, following in pairwise([*words, ""])
        if word.startswith("-")
    ]
    flags = dict(given)
    home = os.environ.get("SPARK_HOME") or Path(pyspark.__file__).parent
    folder = Path(os.environ.get("SPARK_CONF_DIR") or Path(home, "conf"))
    file = Path(flags.get("--properties-file") or folder / "spark-defaults.conf")
    return (
        {name: os.environ[each] for name, each in _VARIABLES.items() if os.environ.get(each)}
        | dict(_PROPERTY.findall(file.read_text(errors="replace") if file.is_file() else ""))
        | dict(item.partition("=")[::2] for flag, item in given if flag in ("--conf", "-c"))
        | {name: flags[flag] for name, flag in _FLAGS.items() if flag in flags}
    )
