"""The dependencies, less any that would replace what a managed Spark already has."""

import os
import subprocess
import sys

from setuptools import setup

# The lower bounds are the versions that `make test-oldest` runs.
REQUIRED = [
    "h3>=4.1.2,<5",
    "matplotlib>=3.7",
    "numba>=0.62",
    "numpy>=1.23.5",
    "pyarrow>=18",
    "pyogrio>=0.12",
    "pyproj>=3.6",
    "shapely>=2.1",
    "sqlglot>=30.41,<31",
    "tomli>=2; python_version < '3.11'",
    "tqdm>=4.64",
]
# PySpark will not start its Arrow workers without pandas, and warns about pandas 3.
PANDAS, PANDAS_FOR_A_NEW_SPARK = "pandas>=1.5.3", "pandas>=2.2,<3"
SPARK = "pyspark>=3.5"


def holds(test: str) -> bool:
    """Ask the environment that is being installed into, which pip hides from a build."""
    imports = "from importlib.util import find_spec; from importlib.metadata import distributions"
    program = f"{imports}; raise SystemExit(not ({test}))"
    return not subprocess.run([sys.executable, "-E", "-c", program], capture_output=True).returncode


def dependencies() -> list[str]:
    if os.environ.keys() & {"SPARKGEO_OWN_SPARK", "DATABRICKS_RUNTIME_VERSION"}:
        return [*REQUIRED, PANDAS]
    if not holds("find_spec('pyspark')"):
        return [
            *REQUIRED,
            SPARK,
            PANDAS if holds("find_spec('pandas')") else PANDAS_FOR_A_NEW_SPARK,
        ]
    # pip does not know pyspark-client or databricks-connect for PySpark, and would write over them.
    is_known = holds("list(distributions(name='pyspark'))")
    return [*REQUIRED, PANDAS, *[SPARK] * is_known]


setup(install_requires=dependencies())
