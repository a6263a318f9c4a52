from pathlib import Path

from setuptools import find_packages, setup

ATARI = ["ale-py>=0.12,<1", "opencv-python"]
DOOM = ["opencv-python", "vizdoom>=1.3,<2"]
FIELD = ["bsuite", "dm_control", "gymnasium[box2d]", "gymnasium-robotics>=1.4", "minatar", "popgym", "shimmy>=2.1"]
MINARI = ["minari[create,hdf5]>=0.6,<1"]
RAY = ["ray>=2.61,<3"]
SALIENCY = ["captum>=0.9,<1"]

setup(
    name="sb3-derl",
    version="2.0.0",
    description="Exploration for Stable-Baselines3: intrinsic rewards and Decoupled RL",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    python_requires=">=3.11",
    packages=[*find_packages(include=["sb3_derl", "sb3_derl.*"]), "sb3_derl_envs", "sb3_derl_zoo_configs"],
    package_dir={"sb3_derl_envs": "envs/sb3_derl_envs", "sb3_derl_zoo_configs": "zoo_configs"},
    package_data={
        "sb3_derl": ["py.typed"],
        "sb3_derl_envs": ["py.typed"],
        "sb3_derl_zoo_configs": ["*.yml", "*/*.yml", "recorded/*.json"],
    },
    install_requires=[
        # `make test-lowest` tests these floors. Any with no reason beside it is about as old as NumPy 2.
        "stable-baselines3>=2.9.2,<3",  # our algorithms mirror its arguments, attributes and files
        "sb3-contrib>=2.9.2,<3",
        "rl_zoo3>=2.9.2,<3",
        "torch>=2.8,<3",  # as SB3 asks
        "gymnasium>=1.0,<2",  # as rl-zoo asks, through Shimmy
        "minigrid>=3.0,<4",  # the first for that Gymnasium
        "numpy>=2.0",  # NumPy 1 cannot open the models that earlier versions of this package saved
        "filelock>=3.12",
        "joblib>=1.2",
        "matplotlib>=3.8.4",
        "pandas>=2.2.2",
        "pyyaml>=6",
        "requests>=2.28",  # rl_zoo3.enjoy imports it without declaring it
        "rich>=13",
        "scipy>=1.13",
        "tensorboard>=2.18",
        "threadpoolctl>=3.5",
        "tqdm>=4.65",
        "xxhash>=3.2",
    ],
    extras_require={
        "atari": ATARI,
        "docs": ["myst-parser", "sphinx", "sphinx-rtd-theme"],
        "doom": DOOM,
        "field": FIELD,
        "minari": MINARI,
        "ray": RAY,
        "saliency": SALIENCY,
        "dev": [
            *ATARI,
            *DOOM,
            *FIELD,
            *MINARI,
            *RAY,
            *SALIENCY,
            "build",
            "mypy",
            "psutil",
            "pytest",
            "pytest-xdist",
            "ruff",
            "supersuit",
            "types-PyYAML",
        ],
    },
    entry_points={"console_scripts": ["sb3-derl = sb3_derl.cli:main"]},
)
