"""Builds the extension, and puts weft's C library beside it. That needs Go, a C compiler and the whole repository."""

import shutil
import subprocess
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import PlatformError

ROOT = Path(__file__).resolve().parent.parent


class BuildWithLibrary(build_ext):
    def build_extension(self, ext: Extension) -> None:
        if not (ROOT / "cmd/weft").is_dir() or not shutil.which("go"):
            raise PlatformError("building weft needs Go on the PATH, and all of its repository; a wheel needs neither")
        prefix = Path(self.build_temp).resolve() / "prefix"
        subprocess.run(["go", "run", "./cmd/weft", "cc", "--install", prefix], cwd=ROOT, check=True)
        package = Path(self.get_ext_fullpath(ext.name)).parent
        package.mkdir(parents=True, exist_ok=True)
        for file in (prefix / "lib/libweft.so", prefix / "lib/libweft-go.so", ROOT / "LICENSE"):
            shutil.copy(file, package)
        # The Go half holds the code of Go's runtime and of golang.org/x/sys, which share this licence.
        go_root = subprocess.run(["go", "env", "GOROOT"], cwd=ROOT, check=True, capture_output=True, text=True).stdout.strip()
        shutil.copyfile(Path(go_root, "LICENSE"), package / "LICENSE-go")
        ext.include_dirs.append(str(prefix / "include"))
        ext.library_dirs.append(str(package))
        # An interpreter's own link flags may name its folders, which mean nothing where the wheel goes.
        self.compiler.linker_so = [word for word in self.compiler.linker_so if not word.startswith("-Wl,-rpath")]
        self.force = True
        super().build_extension(ext)


setup(
    cmdclass={"build_ext": BuildWithLibrary},
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
    ext_modules=[
        Extension(
            "weft._core",
            ["ext/memory.c", "ext/module.c", "ext/operation.c"],
            depends=["ext/core.h"],
            libraries=["weft"],
            extra_compile_args=["-std=gnu11", "-O2", "-fvisibility=hidden", "-fno-plt"],
            extra_link_args=["-Wl,-rpath,$ORIGIN"],
            py_limited_api=True,
        )
    ],
)
