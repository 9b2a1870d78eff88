import polars as pl
import pytest

from recurra.data.conll import annotated, is_conll
from recurra.data.reading import ReadOptions, read_table
from recurra.errors import DataError

CLEAN = "Kim\tB-PER\nran\tO\n\nto\tO\nSeoul\tB-LOC\n\n"
UNIVERSAL = (
    "# sent_id = 1\n# text = I don't\n"
    "1\tI\tI\tPRON\t_\t_\t3\tnsubj\t_\t_\n"
    "2-3\tdon't\t_\t_\t_\t_\t_\t_\t_\t_\n"
    "2\tdo\tdo\tAUX\t_\t_\t0\troot\t_\t_\n"
    "3\tn't\tnot\tPART\t_\t_\t2\tadvmod\t_\tSpaceAfter=No\n"
    "3.1\tknow\tknow\tVERB\t_\t_\t_\t_\t_\t_\n\n"
    "1\t#\t#\tSYM\t_\t_\t0\troot\t_\t_\n"
    "2\t_\t_\t_\t_\t_\t1\tdep\t_\t_\n\n"
)


def read(name, **options):
    return read_table(name, ReadOptions(conll=True, **options))


def lists(table, *columns):
    return [table.frame[column].to_list() for column in columns]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.rstrip(),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\t", " "),
        CLEAN.replace("\t", "   ").replace("O\n", "O \n"),
        CLEAN.replace("\n\n", "\n\t\n"),
        CLEAN.replace("\n\n", "\n\n\n"),
        CLEAN.replace("\tO", "\tO\t"),
        "\ufeff\n" + CLEAN,
        CLEAN.encode("utf-16"),
        "word\ttag\n" + CLEAN,
        "-DOCSTART- -X- -X- O\n\nKim NNP B-NP B-PER\nran VBD B-VP O\n\nto TO B-PP O\nSeoul NNP B-NP B-LOC\n",
        "## columns : WORD\tTAG\n## 1\t<Kim:PER> ran\n" + CLEAN,
    ],
)
def test_every_way_to_save_the_file_gives_the_same_sentences(save, content):
    table = read(save("a.txt", content))
    assert lists(table, table.frame.columns[0], table.frame.columns[-3]) == [
        [["Kim", "ran"], ["to", "Seoul"]],
        [["B-PER", "O"], ["O", "B-LOC"]],
    ]


@pytest.mark.parametrize("separator", ["\t", " "])
def test_only_real_comments_are_skipped(save, separator):
    content = "# sent_id = 1\n#Seoul|B-LOC\n#|O\n\n# newdoc\n#|O\n##|O\n\nhi|O\n".replace("|", separator)
    assert lists(read(save("a.conll", content)), "token") == [[["#Seoul", "#"], ["#", "##"], ["hi"]]]


def test_ranges_and_empty_nodes_are_no_words(save):
    assert lists(read(save("a.txt", UNIVERSAL)), "form", "upos") == [
        [["I", "do", "n't"], ["#", "_"]],
        [["PRON", "AUX", "PART"], ["SYM", None]],
    ]


@pytest.mark.parametrize(
    "content", ["가\tB-PS\n \tO\n나\tO\n\n다\tO\n", "가 B-PS\n  O\n나 O\n\n다 O\n", "가\n \n나\n\n다\n"]
)
def test_a_space_is_a_token_among_characters(save, content):
    assert lists(read(save("a.tsv", content)), "token") == [[["가", " ", "나"], ["다"]]]


def test_a_field_that_counts_the_tokens_is_not_the_token(save):
    table = read(save("a.txt", "1\t김\tPER_B\n2\t갔다\t-\n\n1\t서울\tLOC_B\n"))
    assert lists(table, "token", "label") == [[["김", "갔다"], ["서울"]], [["PER_B", "-"], ["LOC_B"]]]


@pytest.mark.parametrize(
    "content",
    [
        "unit\theat\tlabel\na\t1.5\tok\na\t2.5\tok\n\nb\t3.5\tbad\nb\t4.5\tbad\n",
        "heat,label\n1.5,ok\n\n2.5,bad\n3.5,ok\n",
        "tokens\ttags\nKim ran\tB-PER O\n\nto Seoul\tO B-LOC\nhi there\tO O\n",
    ],
)
def test_a_table_with_blank_lines_is_still_a_table(save, content):
    assert not is_conll(read(save("a.txt", content)))


def test_a_line_of_another_width_is_named(save):
    with pytest.raises(DataError, match=r"a.conll line 5 has 1 fields, and the other tokens have 2: '#Seoul'"):
        read(save("a.conll", CLEAN.replace("Seoul\tB-LOC", "#Seoul")))


def test_columns_names_the_fields(save):
    assert lists(read(save("a.conll", CLEAN), columns=("w", "ner")), "ner") == [[["B-PER", "O"], ["O", "B-LOC"]]]
    with pytest.raises(DataError, match="has 2 fields a token"):
        read("a.conll", columns=("w", "pos", "ner"))


def test_tags_are_written_into_the_file_as_it_was(save):
    table = read(save("a.conll", "# c = 1\nKim B-PER\nran O\n\n\nto O"))
    written = "".join(annotated(table, pl.DataFrame({"label": [["O", "B-X"], ["O"]]})))
    assert written == "# c = 1\nKim B-PER O\nran O B-X\n\n\nto O O\n\n"

    table, tags = read(save("a.conllu", UNIVERSAL)), [["PRON", "X", "PART"], ["SYM", "_"]]
    assert "".join(annotated(table, pl.DataFrame({"upos": tags}))) == UNIVERSAL.replace("AUX", "X")
    assert "\tSpaceAfter=No|ner=PART\n" in "".join(annotated(table, pl.DataFrame({"ner": tags})))


def test_a_csv_with_a_sentence_a_row_is_no_conll(tmp_path):
    (tmp_path / "a.csv").write_text("tokens,tags\n" + "Kim ran home,B-PER O O\nto Seoul,O B-LOC\n" * 10)
    table = read(tmp_path / "a.csv")
    assert not is_conll(table)
    assert table.frame.row(1) == ("to Seoul", "O B-LOC")
