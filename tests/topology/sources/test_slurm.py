import pytest

from gangyard.errors import InvalidInputError
from gangyard.manifests.tree_sources.hostlists import expand
from gangyard.manifests.tree_sources.slurm import read_topology_conf
from tests.topology.sources.support import outline

CLEAN = "SwitchName=a Nodes=n[1-2]\nSwitchName=b Nodes=n3,n4\nSwitchName=top Switches=a,b\n"
TREE = {"a": (1, "n1 n2"), "b": (1, "n3 n4"), "top": (2, "a b")}


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "t.conf").write_bytes(text if isinstance(text, bytes) else text.encode())
        request = read_topology_conf(tmp_path / "t.conf", "slurm")
        problems = [each.replace(f"{tmp_path}/", "") for each in request.problems]
        return outline(request.shape.declarations), problems

    return read


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("n[08-10,3],login", "n08 n09 n10 n3 login"),
        ("n[9-10]", "n9 n10"),
        ("r[1-2]-g[001-2].ib", "r1-g001.ib r1-g002.ib r2-g001.ib r2-g002.ib"),
        ("10.0.0.[1-2] x,", "10.0.0.1 10.0.0.2 x"),
    ],
)
def test_hostlists(text, names):
    assert expand(text) == names.split()


@pytest.mark.parametrize(
    "text", ["n[1-", "n]", "n[]", "n[3-1]", "n[a]", "n[[1]]", "a;b", "n[1-999][1-999]", "n" * 300]
)
def test_bad_hostlists_are_refused(text):
    with pytest.raises(InvalidInputError):
        expand(text)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.lower().rstrip(),
        CLEAN.replace("\n", "\tLinkSpeed=900 # Nodes=x\n\n"),
        b"# caf\xe9\n" + CLEAN.encode(),
        CLEAN.replace("=", " = "),
        CLEAN.replace("n3,n4", '"n3, n4"'),
        CLEAN.replace(" Nodes", " \\ # more\n  Nodes").replace("n3,", "n3,\\\n   "),
        "\n".join(reversed(CLEAN.splitlines())),
    ],
)
def test_spellings_give_the_same_tree(read, text):
    assert read(text) == (TREE, [])


def test_includes_start_at_the_main_file(read, tmp_path):
    (tmp_path / "d").mkdir()
    (tmp_path / "d/one").write_text("INCLUDE d/two")
    (tmp_path / "d/two").write_text(CLEAN)
    assert read("Include d/one") == (TREE, [])
    (tmp_path / "d/two").write_text("\ninclude t.conf")
    with pytest.raises(InvalidInputError, match=r"d/two:2: .*t\.conf includes itself"):
        read("Include d/one")


def test_a_fat_tree_with_rails_folds_without_problems(read):
    lines = [f"SwitchName=l{u}{r} Nodes=n{u}[0-1]" for u in range(4) for r in "ab"]
    lines += [f"SwitchName=s0{r} Switches=l[0-1]{r}" for r in "ab"]
    lines += [f"SwitchName=s1{r} Switches=l[2-3]{r}" for r in "ab"]
    lines += [f"SwitchName=c{n} Switches=s[0-1]a,s[0-1]b,l0b" for n in (2, 1)]
    leaves = {f"l{u}a": (1, f"n{u}0 n{u}1") for u in range(4)}
    upper = {"s0a": (2, "l0a l1a"), "s1a": (2, "l2a l3a"), "c1": (3, "s0a s1a")}
    assert read("\n".join(lines)) == (leaves | upper, [])


def test_bad_wiring_leaves_the_rest_in_service(read):
    text = CLEAN.replace("n3,n4", "n[2-4]").replace("a,b", "a,b,gone")
    assert read(text + "SwitchName=x Switches=y,a\nSwitchName=y Switches=x") == (
        TREE,
        [
            "nodes with two parents: n2 (kept in a, not b)",
            "t.conf:3: switch top lists undefined switches: gone",
            "t.conf:4: switch x is in or above a cycle, and is left out",
            "t.conf:5: switch y is in or above a cycle, and is left out",
        ],
    )


RACKS = "".join(f"SwitchName=s{r} Nodes=n{r}[0-3]\n" for r in range(4))
LEAVES = {f"s{r}": (1, f"n{r}0 n{r}1 n{r}2 n{r}3") for r in range(4)}


@pytest.mark.parametrize(
    ("top", "root"), [("SwitchName=top Switches=a,b", "top"), ("", "a-joined")]
)
def test_a_typo_does_not_fuse_pods(read, top, root):
    text = RACKS + "SwitchName=a Switches=s[0-1]\nSwitchName=b Switches=s[1-3]\n" + top
    upper = {"a": (2, "s0 s1"), "b": (2, "s2 s3"), root: (3, "a b")}
    assert read(text) == (LEAVES | upper, ["switches with two parents: s1 (kept in a, not b)"])


@pytest.mark.parametrize(("copies", "racks"), [(1, "0-3"), (2, "0-3"), (1, "0-1")])
def test_a_switch_across_racks_does_not_fuse_them(read, copies, racks):
    wide = "".join(f"SwitchName=eth{n} Nodes=n[{racks}][0-3]\n" for n in range(copies))
    found, (problem,) = read(RACKS + wide + "SwitchName=top Switches=s[0-3]")
    assert found == LEAVES | {"top": (2, "s0 s1 s2 s3")}
    assert problem.startswith("nodes with two parents: n00 (kept in s0, not eth0)")


def test_too_many_uplinks_are_refused(read):
    with pytest.raises(InvalidInputError, match="s0 is listed more than 256 times"):
        read(RACKS + "".join(f"SwitchName=t{n} Switches=s0\n" for n in range(257)))


def test_blocks_join_in_the_order_of_the_file(read):
    text = "".join(f"BlockName={name} Nodes={name}[1-2]\n" for name in "edcba")
    blocks = {name: (1, f"{name}1 {name}2") for name in "abcde"}
    pairs = {"e-x2": (2, "e d"), "c-x2": (2, "c b"), "a-x2": (2, "a")}
    assert read(text + "BlockSizes=2")[0] == blocks
    assert read(text + "BlockSizes=2,4,16,32")[0] == blocks | pairs | {
        "e-x8": (3, "e-x2 c-x2 a-x2")
    }
    assert read(text)[0]["e-x8"] == (4, "e-x4 a-x4")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("SwitchName=c Node=n5", "did you mean Nodes"),
        ("SwitchName=c Nodes=n5, n6", "a list has no spaces"),
        ("SwitchName=c Nodes=n5 Switches=a", "either Nodes or Switches"),
        ("SwitchName=c Nodes=n5 nodes=n6", "Nodes is given twice"),
        ("SwitchName= Nodes=n5", "must be one name"),
        ("SwitchName=a Nodes=n5", "already defined at .*t.conf:1"),
        ("SwitchName=c \\\n Nodes=n[0-99999999999]", "more than 100,000 names"),
        ("BlockName=c Nodes=n5", "either switches or blocks"),
        ("RingName=c Nodes=n5", "rings are not supported"),
        ("Include nowhere", "No such file"),
    ],
)
def test_errors_name_the_line(read, line, cause):
    with pytest.raises(InvalidInputError, match=f"t.conf:4: .*{cause}"):
        read(CLEAN + line)


@pytest.mark.parametrize(
    ("text", "cause"),
    [("# none", "lists no node"), (CLEAN.encode("utf-16"), "UTF-8"), ("BlockSizes=2,6", "power")],
)
def test_unusable_files(read, text, cause):
    with pytest.raises(InvalidInputError, match=cause):
        read(text)
