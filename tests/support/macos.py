"""Building real Mach-O files with no SDK, and reading them back with LLVM's tools.

On a macOS host the same functions build with Apple's compiler and linker.
"""

import functools
import os
import re
import sys
import tempfile
from pathlib import Path

from tests.support.cli import problems
from tests.support.tools import need, run
from tests.support.wheels import make_wheel
from wheelfix import VerifyOptions, verify_wheels

ON_MACOS = sys.platform == "darwin"
UNIVERSAL = ("x86_64", "arm64")
LIBSYSTEM = "/usr/lib/libSystem.B.dylib"
FLAT = ("-undefined", "dynamic_lookup")

# Python's stable ABI, spelled out because Python.h needs the SDK's headers.
EXTENSION = """
typedef struct { const char *name; void *function; int flags; const char *doc; } Method;
typedef struct {
    long references; void *type, *init; long index; void *copy;
    const char *name, *doc; long size; Method *methods; void *slots, *traverse, *clear, *free;
} Module;
void *PyModule_Create2(Module *, int), *PyLong_FromLong(long);
%(declarations)s
static void *call(void *module, void *unused) { return PyLong_FromLong(%(value)s); }
static Method methods[] = {{"call", call, 4}, {0}};
static Module definition = {1, 0, 0, 0, 0, "%(name)s", 0, -1, methods};
void *PyInit_%(name)s(void) { return PyModule_Create2(&definition, 3); }
"""

STUB = """--- !tapi-tbd
tbd-version: 4
targets: [ x86_64-macos, arm64-macos ]
install-name: '%s'
exports:
  - targets: [ x86_64-macos, arm64-macos ]
    symbols: [ %s ]
...
"""


def stub(output, install_name, *symbols):
    """A text stub, which is all that the SDK has of a system library."""
    output = Path(output)
    output.parent.mkdir(parents=True, exist_ok=True)
    output.write_text(STUB % (install_name, ", ".join(symbols)), encoding="utf-8")
    return output


def link(output, source, *flags, archs=("arm64",), minimum="11.0", headerpad=0x400):
    """Compile and link C source. Several `archs` give a fat file; `minimum` may map each."""
    output = Path(output)
    output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        slices = []
        for arch in archs:
            version = minimum if isinstance(minimum, str) else minimum[arch]
            code = Path(scratch, "code.o")
            code.write_bytes(_object(source, arch, version))
            # The linker puts the output's name into the signature.
            slices.append(Path(scratch, arch, output.name))
            slices[-1].parent.mkdir()
            target = ["-arch", arch, "-platform_version", "macos", version, version]
            options = ["-headerpad", f"{headerpad:x}", "-o", slices[-1], code]
            # lld 19 gives wrong ordinals to the libraries after a re-exported one.
            groups = [flags, _libsystem(scratch)][:: -1 if "-reexport_library" in flags else 1]
            run(_tool("ld64.lld", "ld"), *target, *options, *groups[0], *groups[1])
        if len(slices) > 1:
            return fat(output, *slices)
        output.write_bytes(slices[0].read_bytes())
    return output


def dylib(output, source, *flags, name=None, **options):
    """A library whose install name is its own path, as Homebrew has it, unless one is given."""
    return link(output, source, "-dylib", "-install_name", name or output, *flags, **options)


def extension(folder, name, declarations, value, *flags, **options):
    """An extension module `name`.so whose `call()` returns the C expression `value`."""
    source = EXTENSION % {"name": name, "declarations": declarations, "value": value}
    return link(Path(folder, f"{name}.so"), source, "-bundle", *FLAT, *flags, **options)


def fat(output, *slices, flags=()):
    run(_tool("llvm-lipo", "lipo"), "-create", *flags, *slices, "-output", output)
    return Path(output)


def _tool(llvm, apple):
    return need(apple) if ON_MACOS else need(f"{llvm}-19", llvm)


@functools.cache
def _object(source, arch, version):
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "code.o")
        flags = [f"--target={arch}-apple-macos{version}", "-nostdinc", "-fno-stack-protector"]
        run(_tool("clang", "clang"), *flags, "-x", "c", "-c", "-", "-o", output, input=source)
        return output.read_bytes()


def _libsystem(scratch):
    if ON_MACOS:
        return ["-syslibroot", run("xcrun", "--show-sdk-path").stdout.strip(), "-lSystem"]
    symbols = ("dyld_stub_binder", "_puts", "_malloc", "_abort")
    return [stub(Path(scratch, "libSystem.tbd"), LIBSYSTEM, *symbols)]


def objdump(path, *flags, arch=None):
    """LLVM checks each table as it reads it, and must have no complaint."""
    which = [f"--arch={arch}"] if arch else []
    done = run(need("llvm-objdump-19", "llvm-objdump"), "--macho", *which, *flags, path)
    assert not done.stderr, done.stderr
    return done.stdout


def commands(path, arch=None):
    """Each (command, path) of the dylib and rpath commands, in order."""
    text = objdump(path, "--private-headers", arch=arch)
    return re.findall(r"cmd (LC_\w+)\n +cmdsize \d+\n +(?:name|path) (.*) \(offset \d+\)", text)


def loads(path, arch=None):
    found = commands(path, arch)
    return [name for kind, name in found if kind.endswith("_DYLIB") and kind != "LC_ID_DYLIB"]


def rpaths(path, arch=None):
    return [name for kind, name in commands(path, arch) if kind == "LC_RPATH"]


def install_name(path, arch=None):
    return dict(commands(path, arch)).get("LC_ID_DYLIB")


def sections(path, arch=None):
    """Each section's name, address, size and offset."""
    text = objdump(path, "--private-headers", arch=arch)
    return re.findall(r"sectname (\S+)\n.*\n +addr (\S+)\n +size (\S+)\n +offset (\d+)", text)


def bound(path, arch=None):
    """Each (symbol, library) that dyld will bind. LLVM shortens /a/libz.1.dylib to libz."""
    if "LC_DYLD_CHAINED_FIXUPS" in objdump(path, "--private-headers", arch=arch):
        text = objdump(path, "--dyld-info", arch=arch)
    else:
        text = objdump(path, "--bind", "--lazy-bind", arch=arch)
    rows = [line.split(" (")[0].split() for line in text.splitlines() if line.startswith("__")]
    return {(row[-1], row[-2]) for row in rows if not row[-1].startswith("0x")}


def undefined(path, arch=None):
    """Each (symbol, library) according to the symbol table."""
    which = [f"--arch={arch}"] if arch else []
    text = run(need("llvm-nm-19", "llvm-nm"), "-mu", *which, path).stdout
    pairs = re.findall(r"external (\S+) \((?:from (.*)|dynamically looked up)\)", text)
    return {(symbol, library or "flat-namespace") for symbol, library in pairs}


def closure(path, arch=None):
    """The files that loading `path` maps, in order, by following what LLVM prints.

    The system's libraries are left out, and a name that leads nowhere stands for itself.
    """
    found = []

    def follow(file, inherited):
        folder = str(file.parent)
        own = [rpath.replace("@loader_path", folder) for rpath in rpaths(file, arch)]
        for name in loads(file, arch):
            if name.startswith(("/usr/lib/", "/System/")):
                continue
            tries = [name.replace("@loader_path", folder)]
            if name.startswith("@rpath/"):
                tries = [name.replace("@rpath", rpath) for rpath in (*own, *inherited)]
            target = next((Path(os.path.normpath(t)) for t in tries if os.path.isfile(t)), name)
            if target not in found:
                found.append(target)
                if isinstance(target, Path):
                    follow(target, (*own, *inherited))

    follow(Path(path), ())
    return found


def resigned_by_llvm(path, scratch):
    """The bytes of a thin file once LLVM has rebuilt its tables and signed it afresh."""
    output = Path(scratch, "by-llvm", Path(path).name)
    output.parent.mkdir(exist_ok=True)
    run(need("llvm-objcopy-19", "llvm-objcopy"), path, output)
    return output.read_bytes()


def wheel(folder, files, *, name="pkg", tag="macosx_11_0_arm64", **options):
    """A wheel of one package, into which `files` go by their paths inside it."""
    members = {f"{name}/__init__.py": "", **{f"{name}/{k}": v for k, v in files.items()}}
    return make_wheel(Path(folder, "dist"), name, members, f"cp310-abi3-{tag}", **options)


def faults(*wheels):
    """The (code, severity) of each error and warning, without the cost of another process."""
    return problems(verify_wheels(wheels, VerifyOptions(smoke=False)).to_json())
