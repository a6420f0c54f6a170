"""`check` on the releases of a real server."""

from pathlib import Path

from tests.support import python_tool

# What each release changed, by (severity, tool, path). It is read off the releases' own listings.
HISTORY = {
    "2025.1.14": {("harmless", tool, None) for tool in ("git_checkout", "git_diff", "git_show")},
    "2025.7.1": {
        ("harmless", "git_branch", None),
        ("harmless", "git_init", None),
        ("harmless", "git_diff", "arguments.context_lines"),
        ("harmless", "git_diff_staged", "arguments.context_lines"),
        ("harmless", "git_diff_unstaged", "arguments.context_lines"),
    },
    "2025.12.18": {
        ("breaking", "git_init", None),
        ("harmless", "git_log", "arguments.start_timestamp"),
        ("harmless", "git_log", "arguments.end_timestamp"),
    },
    # Every tool lost its titles and gained annotations. git_add takes no empty list any more.
    "2026.10.19": {
        ("breaking", "git_add", "arguments.files"),
        ("behaviour-changing", "git_show", "description"),
        *(
            ("harmless", f"git_{name}", "annotations")
            for name in (
                *("add", "branch", "checkout", "commit", "create_branch", "diff", "diff_staged"),
                *("diff_unstaged", "log", "reset", "show", "status"),
            )
        ),
    },
}


def release(version):
    old_sdk = [] if version.startswith("2026") else ["mcp<2"]
    return python_tool(f"mcp-server-git=={version}", *old_sdk) / "mcp-server-git"


def test_check_is_right_on_each_release(lameduck):
    assert lameduck("lock", "--", release("0.6.2")).exit_code == 0
    for version, expected in HISTORY.items():
        before = Path("lameduck.lock").read_bytes()
        checked = lameduck("check", "--json", "--", release(version))
        assert Path("lameduck.lock").read_bytes() == before
        found = {(c["severity"], c["tool"], c["path"]) for c in checked.report["changes"]}
        assert found == expected
        assert checked.exit_code == any(severity == "breaking" for severity, *_ in expected)
        locked = lameduck("lock", "--json", "--", release(version))
        assert locked.report["changes"] == checked.report["changes"]
