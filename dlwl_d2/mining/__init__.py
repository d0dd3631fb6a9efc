"""Section 4.3: mining a large, noisily tagged pool for weakly labelled images."""

from importlib.util import find_spec

for _name in ("pyarrow", "faiss", "indexed_bzip2", "requests", "threadpoolctl"):
    if find_spec(_name) is None:
        raise ModuleNotFoundError(
            f"Mining needs {_name}. In a clone of the project, run `pip install '.[mining]'`."
        )
