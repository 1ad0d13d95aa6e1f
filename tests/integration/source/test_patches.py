"""Patches as people make and save them."""

import hashlib
import subprocess
from email.message import EmailMessage

import pytest
from standin import commit, git, write

ANSWER = "aten/Answer.cpp"
PLUS_ONE = {ANSWER: ("GLOO_ANSWER;", "GLOO_ANSWER + 1;")}
PLUS_TWO = {ANSWER: ("+ 1;", "+ 2;")}


@pytest.fixture
def work(standin, tmp_path):
    return standin.flat_copy(tmp_path / "work")


def tree(kiln, standin, *patches):
    flags = [word for patch in patches for word in ("--patch", patch)]
    return kiln("sync-submodules", *standin.flags, *flags).ok.body["outputs"]["tree"]


def test_every_kind_of_change_gives_the_tree_that_it_was_made_from(kiln, standin, work, tmp_path):
    (work / "setup.py").chmod(0o755)
    git(work, "mv", "aten/Matmul.cpp", "aten/Re[n]amed é.cpp")
    changes = {
        "torch/new file.py": "x = 1\n",
        "docs/index.rst": None,
        "docs/logo.bin": bytes(range(255, -1, -1)),
        "scripts/windows.bat": "crlf\r\nstays\r\n",
        "docs/latin1.txt": b"caf\xe9\n",
        "third_party/gloo/gloo.h": ("40", "41"),
        "third_party/gloo/third_party/inner/new.h": "\n",
    }
    commit(work, changes | PLUS_ONE)
    commit(work, PLUS_TWO)
    git(work, "diff", "--binary", "HEAD~2", f"--output={tmp_path}/all.diff")
    git(work, "diff", "--binary", "--no-prefix", "HEAD~2", f"--output={tmp_path}/bare.diff")
    git(work, "format-patch", "-2", "-o", tmp_path / "folder")
    git(work, "format-patch", "-2", f"--output={tmp_path}/both.mbox")
    for patch in ("all.diff", "bare.diff", "folder", "both.mbox"):
        assert tree(kiln, standin, patch) == git(work, "rev-parse", "HEAD^{tree}"), patch


@pytest.mark.parametrize(
    "command",
    [
        f"cd work && diff -u ../old/{ANSWER} {ANSWER}",
        f"cd work && cp ../old/{ANSWER} {ANSWER}.orig && diff -u {ANSWER}.orig {ANSWER}",
        "diff -ruN -x .git old work",
        f"diff -u $PWD/old/{ANSWER} $PWD/work/{ANSWER}",
    ],
)
def test_a_plain_diff_applies_from_wherever_it_was_made(kiln, standin, work, tmp_path, command):
    standin.flat_copy(tmp_path / "old")
    commit(work, PLUS_ONE)
    subprocess.run(f"({command}) > plain.patch", shell=True, check=False)
    assert tree(kiln, standin, "plain.patch") == git(work, "rev-parse", "HEAD^{tree}")


@pytest.mark.needs("c++")
def test_an_undefined_name_is_a_warning_before_a_compile(kiln, standin, tmp_path):
    changes = {"torch/__init__.py": ("from array import array\n", ""), **PLUS_ONE}
    flags = [*standin.flags, "--python", "3.9", "--cuda", "cpu"]
    flags += ["--patch", standin.patch(tmp_path / "a.patch", changes)]
    # The second time, the patched tree is found and not made.
    for task in ("plan", "sync-submodules", "sync-submodules"):
        assert "__init__.py uses array," in kiln(task, *flags).ok.said("patch-undefined-name")


def test_a_series_gives_the_order_and_the_options(kiln, standin, work, tmp_path):
    folder = tmp_path / "patches"
    folder.mkdir()
    commit(work, PLUS_ONE)
    git(work, "diff", "--no-prefix", "HEAD~", f"--output={folder}/z first")
    commit(work, PLUS_TWO)
    git(work, "diff", "HEAD", "HEAD~", f"--output={folder}/a.patch")
    write(
        folder,
        {
            "unlisted.patch": "junk",
            "series": "# A comment\r\nz first -p0\r\n\r\na.patch -R # why\r\n",
        },
    )
    assert tree(kiln, standin, folder) == git(work, "rev-parse", "HEAD^{tree}")


def test_a_folder_is_applied_in_number_order(kiln, standin, work, tmp_path):
    write(tmp_path, {"folder/README.md": "Not a patch."})
    for number, changes in ((2, PLUS_ONE), (10, PLUS_TWO)):
        commit(work, changes)
        git(work, "diff", "HEAD~", f"--output={tmp_path}/folder/{number}.patch")
    assert tree(kiln, standin, "folder") == git(work, "rev-parse", "HEAD^{tree}")


@pytest.mark.needs("c++")
def test_a_misfit_is_named_with_its_file_and_hunk(kiln, standin, tmp_path):
    changes = {
        "setup.py": ("import json", "import json, re"),
        "torch/__init__.py": ("Square", "All"),
    }
    patch = standin.patch(tmp_path / "my.patch", changes)
    patch.write_text(
        patch.read_text() + "@@ -40,3 +40,3 @@\n no such\n-context\n+at all\n in this file\n"
    )
    said = kiln("build", *standin.flags, "--cuda", "cpu", "--patch", patch).refused(
        "patch-does-not-fit"
    )
    assert "my.patch" in said
    assert "torch/__init__.py: hunk 2 (@@ -40,3 +40,3 @@)" in said
    assert not (tmp_path / "home" / "trees").exists()


@pytest.mark.parametrize(
    "changes", [PLUS_ONE, {"new": "x\n"}, {"third_party/gloo/gloo.h": ("40", "41")}]
)
@pytest.mark.needs("c++")
def test_already_applied_is_told_apart(kiln, standin, tmp_path, changes):
    patch = standin.patch(tmp_path / "my.patch", changes)
    run = kiln("build", *standin.flags, "--cuda", "cpu", "--patch", patch, "--patch", patch)
    run.refused("patch-already-applied")


@pytest.mark.parametrize(
    ("content", "id"),
    [
        ("", "patch-empty"),
        ("\ufeff\r\n", "patch-empty"),
        ("<!DOCTYPE html>\n<html><body>diff</body></html>", "patch-is-web-page"),
        ("Dear colleague,\n", "patch-unreadable"),
        (b"\xff\xfe-\0-", "patch-unreadable"),
        ("--- a/setup.py\n+++ b/setup.py\n@@ -1,3 +1,3 @@\n cut\n", "patch-unreadable"),
        ("--- /dev/null\n+++ b/a\n@@ -0,0 +1 @@\n+x\n+added by hand\n", "patch-unreadable"),
        ("--- /dev/null\n+++ b/../outside\n@@ -0,0 +1 @@\n+x\n", "patch-unreadable"),
    ],
)
def test_what_is_no_patch_is_refused_before_any_clone(kiln, tmp_path, content, id):
    write(tmp_path, {"my.patch": content})
    assert "my.patch" in kiln("build", "--commit", "main", "--patch", "my.patch").refused(id)


def test_all_missing_patches_are_named_at_once(kiln, tmp_path):
    said = kiln("build", "--commit", "main", "--patch", "one", "--patch", "two").refused(
        "patch-missing"
    )
    assert f"{tmp_path}/one" in said
    assert f"{tmp_path}/two" in said
    (tmp_path / "folder").mkdir()
    kiln("build", "--commit", "main", "--patch", "folder").refused("patch-missing")


@pytest.mark.parametrize("name", ["test", "torch"])
def test_a_working_folder_is_not_taken_for_one_of_the_trees(kiln, standin, work, tmp_path, name):
    standin.flat_copy(tmp_path / "original")
    commit(work, PLUS_ONE | {"aten/New.cpp": "int x;\n"})
    wanted = git(work, "rev-parse", "HEAD^{tree}")
    work.rename(tmp_path / name)
    subprocess.run(f"diff -ruN -x .git original {name} > a.patch", shell=True, check=False)
    assert tree(kiln, standin, "a.patch") == wanted
    subprocess.run(f"diff -ru -x .git original {name} > b.patch", shell=True, check=False)
    assert "New.cpp" in kiln("patch", *standin.flags, "--patch", "b.patch").said("patch-incomplete")


def test_a_patch_without_context_lands_where_it_says(kiln, standin, work, tmp_path):
    commit(work, {ANSWER: ("<gloo.h>\n", "<gloo.h>\n#include <new>\n")})
    git(work, "diff", "-U0", "HEAD~", f"--output={tmp_path}/a.patch")
    assert tree(kiln, standin, "a.patch") == git(work, "rev-parse", "HEAD^{tree}")


def adding(path):
    return f"--- /dev/null\n+++ b/{path}\n@@ -0,0 +1 @@\n+x\n"


@pytest.mark.parametrize("options", [[], ["--no-stat"]])
def test_a_diff_in_a_commits_message_is_not_applied(kiln, standin, work, tmp_path, options):
    quote = "diff --git a/quoted b/quoted\nnew file mode 100644\n" + adding("quoted")
    commit(work, PLUS_ONE, f"Add one\n\nAn earlier try:\n\n{quote}")
    git(work, "format-patch", "-1", *options, f"--output={tmp_path}/a.patch")
    line = (tmp_path / "a.patch").read_text().split("\n").index(quote.split("\n")[0]) + 1
    run = kiln("sync-submodules", *standin.flags, "--patch=a.patch")
    if options:
        assert f"line {line} " in run.refused("patch-unreadable")
    else:
        assert run.body["outputs"]["tree"] == git(work, "rev-parse", "HEAD^{tree}")
        assert f"line {line} " in run.said("patch-quotes-diff")


@pytest.mark.parametrize(
    ("rest", "line"),
    [
        (" context\n+added\n", 6),
        ("\n--removed\n", 6),
        ("*** a/b\n--- b/b\n***************\n*** 1 ****\n! x\n--- 1 ----\n! y\n", 7),
        ("diff a/b b/b\n1c1\n< x\n---\n> y\n", 6),
        ("Also:\n" + "".join(f"    {line}\n" for line in adding("b").splitlines()), 8),
        ("> diff --git a/b b/c\n> rename from b\n> rename to c\n", 5),
        ("Also:\n@@ -5 +5 @@\n-x\n+y\n", 6),
        (adding("b").encode("utf-16"), 5),
    ],
)
def test_a_change_that_git_would_pass_over_is_refused_with_its_line(kiln, tmp_path, rest, line):
    first = adding("a").encode()
    write(tmp_path, {"my.patch": first + (rest if isinstance(rest, bytes) else rest.encode())})
    said = kiln("plan", "--commit=v2.0.0", "--patch=my.patch").refused("patch-unreadable")
    assert f"my.patch, line {line} " in said


def test_utf_8_after_utf_16_is_refused_with_its_line(kiln, tmp_path):
    for name in ("b", "bb"):
        write(tmp_path, {"my.patch": adding("a").encode("utf-16") + adding(name).encode()})
        said = kiln("plan", "--commit=v2.0.0", "--patch=my.patch").refused("patch-unreadable")
        assert "line 5 " in said


def test_an_encoded_mail_is_decoded(kiln, standin, work, tmp_path):
    commit(work, PLUS_ONE)
    mail = EmailMessage()
    mail["From"], mail["Subject"] = "a@example.org", "[PATCH] Add one"
    mail.set_content("Why.\n---\n" + git(work, "diff", "HEAD~") + "\n", cte="base64")
    write(tmp_path, {"a.eml": mail.as_bytes()})
    assert tree(kiln, standin, "a.eml") == git(work, "rev-parse", "HEAD^{tree}")


def test_a_folder_names_the_patches_that_it_leaves_out(kiln, tmp_path):
    others = ["2.mbox", "sub/2.patch", "unnamed"]
    write(
        tmp_path / "all", dict.fromkeys(["1.patch", ".pc/1.patch", *others], adding("torch/a.py"))
    )
    write(tmp_path / "all", {"README": "Ours.\n", "3.patch": adding("torch/b.py")})

    def skipped():
        found = kiln("plan", "--commit=v2.0.0", "--patch=all").ok.body["findings"]
        return next(each["evidence"] for each in found if each["id"] == "patch-skipped")

    assert skipped() == others
    write(tmp_path / "all", {"series": "1.patch\nsub/2.patch\n"})
    assert skipped() == ["2.mbox", "3.patch", "unnamed"]


def test_a_patchs_hash_is_that_of_what_git_wrote(kiln, work, tmp_path):
    commit(work, {"torch/a.py": "a\n", "torch/z.py": b"\0"})
    for command in (["format-patch", "-1"], ["diff", "--binary", "HEAD~"], ["diff", "HEAD~"]):
        git(work, *command, f"--output={tmp_path}/a.patch")
        written = (tmp_path / "a.patch").read_bytes()
        for content in (written, written + b"\n\n"):
            write(tmp_path, {"a.patch": content})
            [patch] = kiln("plan", "--commit=v2.0.0", "--patch=a.patch").body["patches"]
            assert patch["sha256"] == hashlib.sha256(written).hexdigest()


def test_all_misfits_come_at_once_with_the_lines_that_differ(kiln, standin, tmp_path):
    wrong = {"one": (ANSWER, "GLOO_ANSWER;"), "two": ("setup.py", "import json")}
    for name, (path, text) in wrong.items():
        patch = standin.patch(tmp_path / name, {path: (text, f"{text} changed")})
        patch.write_text(patch.read_text().replace(text, text.swapcase()))
    said = kiln("patch", *standin.flags, "--patch=one", "--patch=two").refused("patch-does-not-fit")
    assert "gloo_answer;" in said
    assert "  expected: 'IMPORT JSON'\n  found:    'import json' at line 3\n" in said


def test_paths_from_inside_a_submodule_are_recognised(kiln, standin, work, tmp_path):
    commit(work, {"third_party/gloo/gloo.h": ("40", "41")})
    inside, save = work / "third_party/gloo", f"--output={tmp_path}/a.patch"
    git(inside, "diff", "--relative", "HEAD~", save)
    said = kiln("patch", *standin.flags, "--patch=a.patch").refused("patch-does-not-fit")
    git(inside, *said.split("`")[1].split()[1:], "HEAD~", save)
    assert tree(kiln, standin, "a.patch") == git(work, "rev-parse", "HEAD^{tree}")
