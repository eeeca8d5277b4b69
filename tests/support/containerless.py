"""cibuildwheel's own Linux build, with a scratch folder of this machine for the container.

    python containerless.py SCRATCH ARGUMENTS...

Its steps, their order, their placeholders and their variables are cibuildwheel's. Like an image,
the scratch folder has pipx, one Python with `build`, and AUDITWHEEL_PLAT. It has no wheelfix.
"""

import os
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

from cibuildwheel import __main__, audit
from cibuildwheel.platforms import linux
from cibuildwheel.venv import activate_virtualenv

VERSION = "{}.{}".format(*sys.version_info)
SITE = f"lib/python{VERSION}/site-packages"
IDENTIFIER = f"cp{VERSION.replace('.', '')}-manylinux_{platform.machine()}"
_ITS_PATHS = re.compile(r"(?<![\w./-])(?=/(tmp/cibuildwheel|output|constraints|cibuildwheel-))")


def environment_with_pip(folder):
    venv.create(folder, symlinks=True)
    script(folder / "bin/pip", f'"{sys.executable}" -m pip --python "{folder}/bin/python"')
    return folder


def script(path, command):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    path.chmod(0o755)


class Container:
    image = "none"

    def __init__(self, root):
        self.root, self.project = root, root / "project"
        self.project.mkdir(parents=True)
        script(root / "bin/pipx", f'"{sys.executable}" -m pipx')
        # Found so that cibuildwheel's question about it fails as it does in a plain image.
        script(root / "bin/manylinux-interpreters", "false")
        self.python = environment_with_pip(root / "python")
        for name in ("build", "packaging", "pip", "pyproject_hooks"):
            (self.python / SITE / name).symlink_to(Path(sysconfig.get_path("purelib"), name))

    def get_environment(self):
        return {
            **{name: value for name, value in os.environ.items() if name != "VIRTUAL_ENV"},
            "PATH": f"{self.root}/bin:/usr/bin:/bin",
            "PIPX_HOME": f"{self.root}/pipx",
            "PIPX_BIN_DIR": f"{self.root}/bin",
            "PIPX_MAN_DIR": f"{self.root}/man",
            "AUDITWHEEL_PLAT": f"manylinux_2_28_{platform.machine()}",
        }

    def here(self, text):
        return _ITS_PATHS.sub(str(self.root), str(text))

    def call(self, words, env=None, capture_output=False, cwd=None):
        words = [self.here(word) for word in words]
        print("+", *words, flush=True)
        env = {name: self.here(value) for name, value in (env or self.get_environment()).items()}
        output = subprocess.PIPE if capture_output else None
        options = {"cwd": cwd or self.project, "env": env, "stdout": output, "text": True}
        return subprocess.run(words, check=True, **options).stdout

    def environment_executor(self, command, environment):
        return self.call(command, env=environment, capture_output=True)

    def copy_into(self, source, destination):
        if source.is_dir():
            shutil.copytree(source, self.here(destination), dirs_exist_ok=True)
        else:
            shutil.copy(source, self.here(destination))

    def copy_out(self, source, destination):
        shutil.copytree(self.here(source), destination, dirs_exist_ok=True)

    def glob(self, folder, pattern):
        return sorted(Path(self.here(folder)).glob(pattern))


def main(scratch):
    def build(options, tmp_path):
        container = Container(scratch)
        python = linux.PythonConfiguration(
            version=VERSION, identifier=IDENTIFIER, path_str=str(container.python)
        )
        package = options.globals.package_dir.resolve().relative_to(Path.cwd())
        linux.build_in_container(
            options=options,
            platform_configs=[python],
            container=container,
            container_project_path=container.project,
            container_package_dir=container.project / package,
            local_tmp_dir=tmp_path,
        )

    def audit_environment(version, python, path, **options):
        """cibuildwheel would download virtualenv. pipx's copy of the dependencies saves time."""
        environment_with_pip(path)
        for entry in (scratch / "pipx/venvs/wheelfix" / SITE).glob("*"):
            if not entry.name.startswith(("wheelfix", "__pycache__")):
                (path / SITE / entry.name).symlink_to(entry)
        return activate_virtualenv(path)

    linux.build, audit.virtualenv = build, audit_environment
    os.environ["PATH"] = "/usr/bin:/bin"
    sys.argv[1:2] = ["--only", IDENTIFIER]
    __main__.main()


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
