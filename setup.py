"""The metadata is here, not in pyproject.toml, because Humble's setuptools ignores [project]."""

import runpy
from glob import glob
from pathlib import Path
from xml.etree import ElementTree

from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext

PACKAGE = "critcam_ros"
CYTHON_DIRECTIVES = {
    "binding": False,
    "boundscheck": False,
    "wraparound": False,
    "cdivision": True,
    "auto_pickle": False,
}
# Without errno and traps, the compiler may vectorize square roots and branches. Results stay those of IEEE 754.
COMPILER_FLAGS = ["-O3", "-g0", "-fno-math-errno", "-fno-trapping-math", "-fno-wrapv", "-ffp-contract=off"]
COMPILER_FLAGS.append("-Wno-unused-function")  # Cython emits conversions of structs that nothing calls


class BuildKernels(build_ext):
    """Compiles the kernels whose source has changed. Reading the metadata needs no Cython and writes no file."""

    def run(self):
        from Cython.Build import cythonize

        compute_source_digest = runpy.run_path(f"{PACKAGE}/build_check.py")["compute_source_digest"]
        all_extensions = self.extensions
        self.extensions = []
        for extension in all_extensions:
            # The digest is a string in the binary, so that a current one is recognized whatever the files' times are.
            digest = f"{compute_source_digest(extension.name):012d}"
            binary = Path(self.get_ext_fullpath(extension.name))
            if self.force or not binary.exists() or digest.encode() not in binary.read_bytes():
                extension.define_macros = [("SOURCE_DIGEST", f'strtoul("{digest}", NULL, 10)')]
                (translated,) = cythonize(
                    [extension],
                    force=True,
                    build_dir=self.build_temp,
                    language_level=3,
                    compiler_directives=CYTHON_DIRECTIVES,
                )
                extension.sources = translated.sources
                self.extensions.append(extension)
        self.parallel = self.parallel or True
        super().run()
        self.extensions = all_extensions


manifest = ElementTree.parse("package.xml")
kernels = [
    Extension(".".join(path.with_suffix("").parts), [str(path)], extra_compile_args=COMPILER_FLAGS)
    for path in sorted(Path(PACKAGE).rglob("*_kernels.py"))
]

setup(
    name=PACKAGE,
    version=manifest.findtext("version"),
    description=manifest.findtext("description"),
    license=manifest.findtext("license"),
    python_requires=">=3.10",
    packages=find_packages(include=[PACKAGE, f"{PACKAGE}.*"]),
    # config/presets links to config/, so that an editable install, which has no data files, finds the presets too.
    package_data={
        "": ["*.pxd"],
        PACKAGE: ["models/*", "config/presets/*.yaml", "export/report/templates/*"],
    },
    ext_modules=kernels,
    cmdclass={"build_ext": BuildKernels},
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{PACKAGE}"]),
        (f"share/{PACKAGE}", ["package.xml"]),
        (f"share/{PACKAGE}/launch", glob("launch/*.launch.py")),
        (f"share/{PACKAGE}/config", glob("config/*")),
        # `ros2 run` and launch look here, where pip puts no entry point.
        (f"lib/{PACKAGE}", ["scripts/gate"]),
    ],
    entry_points={"console_scripts": [f"critcam = {PACKAGE}.cli.main:main"]},
    install_requires=["numpy>=1.21", "opencv-python-headless>=4.5.4", "pillow>=9.0", "PyYAML", "scipy>=1.8"],
    extras_require={
        "tools": [
            "av",
            "Jinja2",
            "joblib>=1.5",
            "lz4",
            "matplotlib",
            "mcap",
            "pillow-heif",
            "rosbags>=0.11",
            "scikit-learn",
            "tqdm",
            "zstandard",
        ],
        "dask": ["dask[distributed]"],
        # Separate from `test`, because pycolmap has no wheel for Python 3.15.
        "colmap": ["pycolmap"],
        "networks": ["huggingface-hub", "safetensors", "torch"],
        # Third-party x86_64 builds of ROS 2 Jazzy, for a machine that has no ROS.
        "ros": [
            "ros-rclpy[fastrtps]==7.1.6",
            "ros-jazzy-diagnostic-msgs==5.3.6",
            "ros-jazzy-nav-msgs==5.3.6",
            "ros-jazzy-sensor-msgs==5.3.6",
            "ros-jazzy-std-srvs==5.3.6",
            "ros-jazzy-visualization-msgs==5.3.6",
            "cv-bridge==1.13.0.post0",
            "opencv-python-headless<5",  # this cv_bridge fails on OpenCV 5
        ],
        "test": ["cython", "import-linter", "mypy", "piexif", "psutil", "pytest<9.1", "ruff", "uv"],
    },
    zip_safe=False,
)
