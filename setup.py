"""One distribution from several source roots. There is no pyproject.toml, because the Nano's pip cannot read one."""

import re
from pathlib import Path

from setuptools import find_packages, setup

PROJECT_ROOT = Path(__file__).parent
SOURCE_ROOTS = {
    "lotrack": "runtime",
    "lotrack_bench": "bench",
    "lotrack_engines": "engines",
    "lotrack_export": "export",
    "lotrack_train": "train",
}


def read_version():
    """Return `lotrack.__version__` without importing the package, whose dependencies may not be installed yet."""
    source = (PROJECT_ROOT / "runtime/lotrack/__init__.py").read_text(encoding="utf-8")
    return re.search(r'^__version__ = "([^"]+)"', source, re.MULTILINE).group(1)


setup(
    name="lo-track",
    version=read_version(),
    description="A fast single-object tracker for drones that reports when it has lost its target",
    long_description=(PROJECT_ROOT / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="MIT for the code; the model weights have the terms of their model cards",
    license_files=["LICENSE"],
    keywords="object tracking, single-object tracker, drone, UAV, Jetson, TensorRT, ONNX, MAVLink",
    classifiers=[
        "Development Status :: 3 - Alpha",
        "Environment :: Console",
        "Intended Audience :: Developers",
        "Intended Audience :: Science/Research",
        "Operating System :: POSIX",
        "Programming Language :: Python :: 3.6",
        "Programming Language :: Python :: 3.14",
        "Topic :: Multimedia :: Video",
        "Topic :: Scientific/Engineering :: Image Recognition",
        "Typing :: Typed",
    ],
    # 3.6 is the Jetson Nano's version. onnxruntime has no build for 3.15: raise the bound with .python-version.
    python_requires=">=3.6,<3.15",
    packages=[package for root in SOURCE_ROOTS.values() for package in find_packages(root)],
    package_dir={package: f"{root}/{package}" for package, root in SOURCE_ROOTS.items()},
    package_data={
        "": ["py.typed"],
        "lotrack": ["models/*/*", "app/viewer/static/*"],
        "lotrack_train": ["checkpoints/*.pt"],
    },
    install_requires=[
        "attrs>=19.2",
        "imageio-ffmpeg; python_version >= '3.7'",
        "imageio-ffmpeg==0.4.9; python_version < '3.7'",  # later versions install on 3.6, but fail to import
        "numpy",
        "onnxruntime>=1.10",
        "opencv-python-headless>=4.1.1; 'tegra' not in platform_release",  # a Jetson uses JetPack's build
        "pillow",
        "tornado",
        "tqdm",
    ],
    extras_require={
        "bench": ["matplotlib"],
        "jetson": ["jetson-stats==4.3.2"],
        "mavlink": ["pymavlink>=2.4.43", "pyserial"],
        "tensorrt": [
            "onnx; python_version >= '3.8'",
            "onnxconverter-common; python_version >= '3.8'",
            "pycuda>=2020.1",
            "tensorrt; 'tegra' not in platform_release",
        ],
        "train": ["onnx", "timm", "torch>=2.16"],
    },
    entry_points={
        "console_scripts": [
            "lo-bench = lotrack_bench.cli:main",
            "lo-export = lotrack_export.cli:main",
            "lo-track = lotrack.app.cli:main",
            "lo-train = lotrack_train.cli:main",
        ]
    },
)
