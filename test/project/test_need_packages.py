"""devtools/need-packages, against an invented system on which apt only simulates."""

import os
import shutil
import subprocess

import pytest

from devtools.host import ROOT

pytestmark = pytest.mark.skipif(
    os.geteuid() != 0 or not shutil.which("apt-get"), reason="needs apt, and root or it calls sudo"
)

DEPENDS = {
    "postgresql-99": "libpq5",
    "libpq5": "",
    "libpq-dev": "libpq5 (= {version})",
    "postgresql-server-dev-99": "libpq-dev",
}


def stanza(name, version, last_line):
    return (
        f"Package: {name}\nSource: postgresql-99\nVersion: {version}\nArchitecture: all\n"
        f"Maintainer: nobody\nDescription: none\n"
        f"Depends: {DEPENDS[name].format(version=version)}\n{last_line}\n\n"
    )


def need_headers(root, offered):
    """Asks for the headers where 99.1 is installed."""
    for folder in ("archive", "empty", "lists/partial", "cache/archives/partial"):
        (root / folder).mkdir(parents=True)
    installed = "Status: install ok installed"
    (root / "status").write_text(
        stanza("libpq5", "99.1", installed) + stanza("postgresql-99", "99.1", installed)
    )
    (root / "archive/Packages").write_text(
        "".join(stanza(name, v, "Filename: x.deb\nSize: 1") for v in offered for name in DEPENDS)
    )
    (root / "sources.list").write_text(f"deb [trusted=yes] file:{root}/archive ./\n")
    (root / "apt.conf").write_text(f"""
        Dir::Etc {{ Parts "{root}/empty"; Main "/dev/null"; PreferencesParts "{root}/empty";
                    SourceList "{root}/sources.list"; SourceParts "{root}/empty"; }};
        Dir::State "{root}"; Dir::State::Status "{root}/status";
        Dir::Cache "{root}/cache"; Dir::Log "{root}";
        APT::Get::Simulate "true";""")
    return subprocess.run(
        [ROOT / "devtools/need-packages", "postgresql-server-dev-99"],
        env=os.environ | {"APT_CONFIG": str(root / "apt.conf"), "DPKG_ADMINDIR": str(root)},
        capture_output=True,
        text=True,
    )


def test_takes_the_version_of_the_installed_server(tmp_path):
    done = need_headers(tmp_path, ["99.1", "99.2"])
    assert done.returncode == 0, done.stderr


def test_refuses_to_upgrade_the_server(tmp_path):
    done = need_headers(tmp_path, ["99.2"])
    assert (done.returncode, "would upgrade" in done.stderr) == (1, True), done.stderr
