"""Installs resattn with the versions that work together. BytePS follows with `resattn install-byteps`."""

import runpy
from pathlib import Path

from setuptools import find_packages, setup

HERE = Path(__file__).parent
stack = runpy.run_path(str(HERE / "resattn/launch/stack.py"))

setup(
    name="resattn",
    version="2.2.0",
    description="Residual Attention Networks, trained with MXNet Gluon, NVIDIA DALI and BytePS",
    long_description=(HERE / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.10,<3.12",  # numpy 1.23 has no later wheels
    # resattn/ has links to data/, net/, tools/, launch/ and train_cifar.py, so the wheel installs one name.
    packages=find_packages(include=["resattn", "resattn.*"]),
    include_package_data=False,  # users' records land in data/
    package_data={
        "resattn": ["py.typed"],
        "resattn.configs": ["*.yaml", "grids/*.yaml"],
        "resattn.inference": ["page/*"],
        "resattn.launch": ["*.sbatch"],
        "resattn.launch.byteps_build": ["Makefile", "*/*.h"],
        "resattn.net.fused": ["kernels/*"],
    },
    install_requires=[
        *stack["requirements"](),  # MXNet and DALI
        "numpy==1.23.5",  # MXNet uses np.bool
        "gluoncv==0.10.5.post0",
        "opencv-python==4.11.0.86",  # GluonCV's, as are the next two; unpinned, pip backtracks for long
        "pandas<3",
        "scipy>=1.11,<1.16",
        "setuptools==65.5.0",  # reads the metadata of BytePS's source release
        "wheel",
        "annotated-types",
        "cykooz-resizer>=4,<5",
        "filelock",
        "huggingface_hub",
        "Jinja2>=3",
        "jmespath>=1",
        "matplotlib>=3.7",
        "ml_dtypes>=0.2",  # bfloat16 for NumPy
        "onnx>=1.16,<1.19",  # ONNX Runtime's quantiser needs int4, and MXNet's exporter onnx.mapping
        "onnxruntime",
        "optuna>=3.4",
        "Pillow>=11.3,<14",  # the first wheels with AVIF; the resizer reaches into its images
        "platformdirs>=3",
        "pooch>=1.8",
        "pyarrow>=14,<21",
        "pydantic>=2.6,<3",
        "python-calamine>=0.2",
        "PyYAML",
        "safetensors",
        "scikit-learn>=1.3",
        "SQLAlchemy>=2",
        "tabulate>=0.9",
        "tensorboardX",
        "threadpoolctl",
        "tqdm>=4.60",
    ],
    extras_require={
        "test": [
            *("hypothesis", "packaging", "openpyxl", "psutil", "pytest", "pytest-xdist", "selenium", "tensorboard"),
            *("clang-format>=19,<20", "mypy", "ruff", "types-PyYAML", "types-tabulate"),
        ]
    },
    entry_points={
        "console_scripts": ["resattn=resattn.tools.__main__:main", "bpslaunch=resattn.tools.__main__:bpslaunch"]
    },
)
