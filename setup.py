from setuptools import find_packages, setup

# Configs live once, under projects/, and are installed at the same depth inside their method's
# package, so that a relative `_BASE_` resolves in a checkout and in site-packages alike.
PROJECTS = {"dlwl_d2.project": "projects/DLWL", "mspld_d2.project": "projects/MSPLD"}
MINING = ["indexed_bzip2", "pyarrow>=16", "requests", "threadpoolctl", "urllib3>=2.2"]

setup(
    name="lowshot-d2",
    version="0.7.1",
    description="Train object detectors from a few boxes plus tags or unlabelled images",
    python_requires=">=3.12",  # conda-forge's builds of detectron2 end at 3.13
    packages=[*find_packages(include=["lowshot_d2*", "dlwl_d2*", "mspld_d2*"]), *PROJECTS],
    package_dir=PROJECTS,
    package_data={"": ["configs/*.yaml", "*.html"]},
    # detectron2 is left out on purpose: it is not on PyPI. See lowshot_d2/errors.py.
    install_requires=[
        "filelock",
        "jinja2",
        "numpy",
        "pillow>=10.1",
        "platformdirs",
        "pycocotools",
        "pyyaml",
        "safetensors",
        "scipy>=1.9",
        "tabulate",
        "timm>=1.0.15",
        "torch>=2.6,<2.16",  # see lowshot_d2/compat.py
        "torchvision",
        "tqdm",
    ],
    extras_require={
        "proposals": ["opencv-contrib-python-headless"],
        "onnx": ["onnx", "onnxruntime", "onnxscript"],
        "mining": ["faiss-cpu", *MINING],
        "mining-gpu": ["faiss-gpu", *MINING],
        "cluster": ["dask[distributed]"],
        "dev": [
            "hypothesis~=6.179",
            "import-linter~=2.18",
            "mypy~=2.5",
            "playwright",
            "pytest~=9.2",
            "pytest-xdist",
            "ruff~=0.17.9",
        ],
    },
    entry_points={
        "console_scripts": ["lowshot = lowshot_d2.cli:main"],
        "lowshot.commands": ["mine = dlwl_d2.mining.cli:main"],
        "lowshot.methods": ["dlwl = dlwl_d2.method:DLWL", "mspld = mspld_d2.method:MSPLD"],
    },
)
