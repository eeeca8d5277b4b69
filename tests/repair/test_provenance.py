import hashlib
import json
from pathlib import Path

import pytest

from tests.support.tools import need, run
from tests.support.wheels import make_wheel, unpack
from wheelfix.repair.provenance import describe_vendored
from wheelfix.wheel.name import WheelName

NAME = WheelName.parse("My_Demo-1.0-py3-none-linux_x86_64.whl")
SBOM = "d.dist-info/sboms/wheelfix.cdx.json"
LICENCES = "d.dist-info/licenses/vendored/"


def describe(*sources, existing=None):
    vendored = {f"demo.libs/{Path(source).name}": Path(source) for source in sources}
    return describe_vendored(NAME, "d.dist-info", vendored, (existing or {}).get)


def components(provenance):
    return json.loads(provenance.files[SBOM])["components"]


def licences(provenance):
    return {k.removeprefix(LICENCES): v for k, v in provenance.files.items() if k != SBOM}


def tree(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, encoding="utf-8")
    return root


def test_this_systems_libraries_have_the_owners_that_dpkg_names():
    query = need("dpkg-query")
    # Debian 12 lists the first under /lib and the second under /usr/lib.
    packages = {"libc6": "/libm.so.6", "libstdc++6": "/libstdc++.so.6"}
    architecture = run("dpkg", "--print-architecture").stdout.strip()
    for package, ending in packages.items():
        listed = run(query, "-L", f"{package}:{architecture}").stdout.split()
        version = run(query, "-Wf", "${Version}", f"{package}:{architecture}").stdout
        provenance = describe(next(name for name in listed if name.endswith(ending)))
        [component] = components(provenance)
        assert (component["name"], component["version"]) == (package, version)
        assert component["purl"].startswith("pkg:deb/")
        text = Path("/usr/share/doc", package, "copyright").read_bytes()
        assert text in licences(provenance).values()
        assert any(name.startswith("common-licenses/") for name in licences(provenance))
        assert provenance.gaps == ()


COPYRIGHT = """Format: 1.0

Files: *
License: Apache-2.0

Files: debian/*
License: GPL-3+

License: Apache-2.0
 See /usr/share/common-licenses/Apache-2.0.

License: GPL-3+
 See /usr/share/common-licenses/GPL-3.
"""


def test_a_sysroot_is_judged_by_its_own_dpkg_database(tmp_path):
    status = "Package: libx1\nArchitecture: {}\nVersion: {}\n\n"
    files = {
        "usr/lib/libx.so.1": "",
        "etc/os-release": 'ID=ubuntu\nVERSION_ID="24.04"\n',
        "var/lib/dpkg/status": status.format("i386", "9") + status.format("arm64", "1:2+b~1"),
        "var/lib/dpkg/info/libx1:arm64.list": "/lib\n/lib/libx.so.1\n",
        "usr/share/doc/libx1/copyright": COPYRIGHT,
        "usr/share/common-licenses/Apache-2.0": "apache",
        "usr/share/common-licenses/GPL-3": "gpl",
    }
    (tree(tmp_path, files) / "lib").symlink_to("usr/lib")
    provenance = describe(tmp_path / "lib/libx.so.1")
    [component] = components(provenance)
    assert component["purl"] == "pkg:deb/ubuntu/libx1@1:2%2Bb~1?arch=arm64&distro=ubuntu-24.04"
    assert component["licenses"] == [{"license": {"name": "Apache-2.0"}}]
    assert list(licences(provenance)) == ["common-licenses/Apache-2.0", "libx1-1_2+b_1/copyright"]


SPEC = """Name: libx
Epoch: 3
Version: 1.2
Release: 4
Summary: x
License: MIT
BuildArch: noarch
%description
x
%install
mkdir -p %{buildroot}/usr/lib64 %{buildroot}/usr/share/x
echo library > %{buildroot}/usr/lib64/libx.so.1
echo terms > %{buildroot}/usr/share/x/TERMS
%files
/usr/lib64/libx.so.1
%license /usr/share/x/TERMS
"""


def test_a_package_that_rpm_installed(tmp_path):
    tree(tmp_path, {"x.spec": SPEC, "root/usr/lib64/libx.so.1": "", "root/usr/lib64/liby.so": ""})
    root = tree(tmp_path / "root", {"usr/share/x/TERMS": "terms", "etc/os-release": "ID=almalinux"})
    run(need("rpmbuild"), "-bb", "--define", f"_topdir {tmp_path}", tmp_path / "x.spec")
    [package] = tmp_path.glob("RPMS/*/*.rpm")
    run("rpm", "--dbpath", root / "var/lib/rpm", "-i", "--justdb", "--nodeps", package)
    provenance = describe(*root.glob("usr/lib64/*"))
    assert components(provenance)[0]["purl"] == "pkg:rpm/almalinux/libx@1.2-4?arch=noarch&epoch=3"
    assert licences(provenance) == {"libx-1.2-4/TERMS": b"terms"}
    assert provenance.gaps == ("demo.libs/liby.so",)


def test_apk(tmp_path):
    entry = "P:{0}\nV:1.3-r2\nA:x86_64\nL:Zlib\no:{1}\nF:usr\nF:usr/lib\nR:{0}.so\nZ:Q1x=\n\n"
    files = {
        "etc/apk/world": "",
        "lib/apk/db/installed": entry.format("liba", "a") + entry.format("libb", "b"),
        "usr/lib/liba.so": "",
        "usr/lib/libb.so": "",
        "usr/share/licenses/a/COPYING": "terms",
    }
    provenance = describe(*tree(tmp_path, files).glob("usr/lib/*"))
    purls = [component["purl"] for component in components(provenance)]
    assert purls == [f"pkg:apk/alpine/{name}@1.3-r2?arch=x86_64" for name in ("liba", "libb")]
    assert licences(provenance) == {"liba-1.3-r2/COPYING": b"terms"}
    assert provenance.gaps == ("demo.libs/libb.so",)


@pytest.mark.parametrize(
    ("channel", "shown"),
    [
        ("conda-forge", "&channel=conda-forge"),
        ("https://me:secret@example.org/t/secret/conda-forge/linux-64", "&channel=conda-forge"),
        ("https://example.org/t/secret", ""),
        ("file:///home/secret", ""),
    ],
)
def test_conda_prefix_and_package_cache(tmp_path, channel, shown):
    record = {"name": "libx", "version": "1", "build": "h0", "subdir": "linux-64"}
    installed = {**record, "channel": channel, "files": ["lib/libx.so"]}
    installed["extracted_package_dir"] = str(tmp_path / "cache")
    files = {
        "env/conda-meta/libx-1-h0.json": json.dumps(installed),
        "env/conda-meta/broken.json": 'libx.so"',
        "env/lib/libx.so": "",
        "cache/lib/libx.so": "",
        "cache/info/index.json": json.dumps(record),
        "cache/info/licenses/LICENSE": "one",
        "cache/info/licenses/third/license": "two",
    }
    tree(tmp_path, files)
    for folder, qualifier in [("env", shown), ("cache", "")]:
        provenance = describe(tmp_path / folder / "lib/libx.so")
        [component] = components(provenance)
        assert component["purl"] == f"pkg:conda/libx@1?build=h0{qualifier}&subdir=linux-64"
        assert licences(provenance) == {"libx-1/LICENSE": b"one", "libx-1/1-license": b"two"}


def test_an_installed_python_distribution(tmp_path):
    files = {"nvidia/lib/libx.so": "", "Nv_X-1.0.dist-info/licenses/License.txt": "terms"}
    unpack(make_wheel(tmp_path, "Nv_X", files), tmp_path / "site")
    unpack(make_wheel(tmp_path, "a", {"a/libx.so": ""}), tmp_path / "site")
    provenance = describe(tmp_path / "site/nvidia/lib/libx.so")
    assert components(provenance)[0]["purl"] == "pkg:pypi/nv-x@1.0"
    assert licences(provenance) == {"Nv_X-1.0/License.txt": b"terms"}


def test_a_file_without_an_owner_is_a_gap_and_the_output_names_no_folder(tmp_path):
    tree(tmp_path, {f"{folder}/lib{name}.so": name for folder in "12" for name in "ab"})
    first = describe(tmp_path / "1/liba.so", tmp_path / "1/libb.so")
    assert first == describe(tmp_path / "2/libb.so", tmp_path / "2/liba.so")
    assert first.gaps == ("demo.libs/liba.so", "demo.libs/libb.so")
    assert components(first)[0]["hashes"][0]["content"] == hashlib.sha256(b"a").hexdigest()
    assert describe().files == {}


def test_an_earlier_sbom_is_merged_and_a_damaged_one_replaced(tmp_path):
    a, b = sorted(tree(tmp_path, {"liba.so": "a", "libb.so": "b"}).iterdir())
    both = describe(a, b)
    assert describe(a, existing=describe(b).files).files == both.files
    assert describe(a, existing=both.files).files == both.files
    for damaged in (b"{", b"[]", b'{"components": [{"bom-ref": 1}]}'):
        assert describe(a, existing={SBOM: damaged}) == describe(a)
