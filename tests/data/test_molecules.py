import gzip
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rdkit import Chem

from methods_jax import data
from methods_jax.data import _tables

CLEAN = 'name,smiles,log s\n"Éther, dry",CCOCC,-1.25\n007,CCO,\nNA,c1ccccc1,1e-3\n'
SEMICOLONS = "name;smiles;log s\nÉther, dry;CCOCC;-1,25\n007;CCO;\nNA;c1ccccc1;0,001\n"


def read(tmp_path, text, name="données.csv", **options):
    content = text if isinstance(text, bytes) else text.encode()
    (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith("GZ") else content)
    return data.read_molecules(tmp_path / name, ["log s"], **options)


@pytest.mark.parametrize("name", ["données.csv", "x.CSV.GZ"])
@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        SEMICOLONS,
        SEMICOLONS.replace(";", "\t").replace("-1,25", "−1.25").replace("0,001", ".001"),
        "Our SMILES,,\n\n" + CLEAN.replace("\n", "\n,,\n\n"),
        CLEAN.replace("smiles,log s", " Canonical_SMILES , Log  S ").replace("CCO,", " CCO ,N/A"),
    ],
)
def test_tables_as_people_save_them(tmp_path, text, name):
    table = read(tmp_path, text, name)
    assert table["name"].tolist() == ["Éther, dry", "007", "NA"]
    assert table.smiles.tolist() == ["CCOCC", "CCO", "c1ccccc1"]
    np.testing.assert_array_equal(table["log s"], [-1.25, np.nan, 0.001])


def test_lines_are_counted_through_blank_rows_and_cells_that_span_lines(tmp_path):
    table = read(tmp_path, 'note,smiles,log s\n"a\nb",C,2\n\n5" tube,CC,3\n')
    assert table.note.to_dict() == {2: "a\nb", 5: '5" tube'}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("smiles,log s\nC,2\nCC,>10000\n\nCO,ND\n", "line 3: '>10000', line 5: 'ND'"),
        ("smiles,log s\nC,<0.1\nCC,>5\n", "line 2: '<0.1'"),
        ("smiles,log s\nC,-2.5 mM\nCC,3 mM\n", "line 2: '-2.5 mM'"),
        ("smiles,log s\nC,2\nCC,inf\n", "line 3: 'inf'"),
        ("smiles;log s\nC;1,250\n", "line 2.*--decimal"),
        ("smiles;log s\nC;1.250\n", "line 2.*--decimal"),
        ("smiles;log s\nC;1,5\nCC;2.5\n", "--decimal"),
        ("smiles,log s\nC,1,5\n", "line 2: there are more cells"),
        ("smiles,logs\nC,1\n", r"no columns match 'log s' among \['smiles', 'logs'\]"),
        ("smiles,Log S,LOG S\nC,1,2\n", "2 columns match"),
        ("molecule,log s\nC,1\n", "--smiles"),
        ("", "--smiles"),
        ("smiles,log s\nC,Yes\nCC,yes\n", "'Yes' and 'yes'"),
        (CLEAN.encode("cp1252"), "--encoding"),
    ],
)
def test_a_bad_table_names_the_cause(tmp_path, text, message):
    with pytest.raises(ValueError, match=f"données.csv.*{message}"):
        read(tmp_path, text)


def test_options_settle_marks_and_kinds(tmp_path):
    text = "smiles;log s\nC;1,250\nCC;2.000\n"
    assert read(tmp_path, text, decimal=",")["log s"].tolist() == [1.25, 2000]
    assert read(tmp_path, text, decimal=".")["log s"].tolist() == [1250, 2]
    binary = "smiles,log s\nC,1.0\nCC,0\n"
    assert read(tmp_path, binary)["log s"].tolist() == ["1", "0"]
    assert read(tmp_path, binary, task="regression")["log s"].tolist() == [1, 0]


@given(
    st.lists(st.text('a,;" \té\n', max_size=6).map(str.strip), min_size=1), st.sampled_from(",;\t")
)
def test_what_pandas_writes_is_read_back(tmp_path_factory, names, sep):
    table = pd.DataFrame({"id": names, "smiles": "C", "log s": np.arange(len(names)) + 0.5})
    found = read(tmp_path_factory.mktemp("table"), table.to_csv(sep=sep, index=False))
    assert found.to_dict("list") == table.to_dict("list")


def test_one_very_wide_row_is_refused_before_the_table_is_built(tmp_path, monkeypatch):
    monkeypatch.setattr(_tables, "MAX_CELLS", 10_000)
    with pytest.raises(ValueError, match="limit is 10,000 cells"):
        read(tmp_path, CLEAN + "\n" * 200 + "," * 200)


@pytest.mark.parametrize("preset", ["best", "paper"])
def test_a_molecule_does_not_depend_on_its_spelling(preset):
    molecule = Chem.MolFromSmiles("C/C=C/[C@H](N)c1ccc2[nH]ccc2c1")
    first, *others = data.parse_molecules(Chem.MolToRandomSmilesVect(molecule, 5, 1), preset)
    for other in others:
        np.testing.assert_equal(other.graph._asdict(), first.graph._asdict())


@pytest.mark.parametrize("pair", [("C[C@H](N)O", "C[C@@H](N)O"), ("C/C=C/C", r"C/C=C\C")])
def test_stereoisomers_differ(pair):
    a, b = (
        [*m.graph.nodes["features"].flat, *m.graph.edges.flat] for m in data.parse_molecules(pair)
    )
    assert a != b


def test_a_bad_smiles_gives_its_reason():
    found = data.parse_molecules(["C(", "CC O", "", None, "C" * 1001])
    assert found == ["does not parse"] * 2 + ["is empty"] * 2 + ["has over 1000 atoms"]


@given(
    st.lists(st.integers(0, 30), min_size=3).filter(lambda x: len(set(x)) > 2), st.integers(0, 9)
)
def test_splits_cover_every_row_and_keep_groups_whole(groups, seed):
    parts = data.split_groups(groups, seed=seed)
    assert sorted(np.concatenate(parts)) == list(range(len(groups))) and all(map(len, parts))
    assert sum(len({groups[i] for i in part}) for part in parts) == len(set(groups))


def test_split_sizes_and_scaffolds():
    assert [len(part) for part in data.split_groups(range(100), (0.1, 0.2))] == [70, 10, 20]
    assert data.scaffolds(["Cc1ccccc1", "OCc1ccccc1", "CCO"]) == ["c1ccccc1", "c1ccccc1", "CCO"]


def test_a_tu_archive(tmp_path):
    parts = {
        "A": "4, 3\n1, 2\n2, 1\n",
        "graph_indicator": "1\n1\n2\n2\n3\n",
        "graph_labels": "1\n-1\n1\n",
        "node_labels": "5\n7\n7\n5\n9\n",
        "edge_attributes": "0.5\n1.5\n2.5\n",
    }
    with zipfile.ZipFile(tmp_path / "x.zip", "w") as archive:
        for name, text in parts.items():
            archive.writestr(f"X/X_{name}.txt", text)
        archive.extractall(tmp_path)
    for source in ("x.zip", "X"):
        graphs = data.read_tu(tmp_path / source)
        assert [g.globals.item() for g in graphs] == [1, 0, 1]
        assert [g.nodes.ravel().tolist() for g in graphs] == [[0, 1], [1, 0], [2]]
        assert [(*g.senders, *g.receivers, *g.edges.flat) for g in graphs[1:]] == [(1, 0, 0.5), ()]
    (tmp_path / "X/X_A.txt").write_text("1, 3\n")
    with pytest.raises(ValueError, match="two nodes of one graph"):
        data.read_tu(tmp_path / "X")
