"""The answer-selection example: its training, its figures and its readers."""

import importlib
import re

import numpy as np
import pytest

import minigrad as mg
from examples import qabot, qabot_data
from examples.qabot_data import Question
from tests.helpers import assert_close

TABLE = 'question,label,answer\nWho?,1,Zoë\nWho?,0,"a ""b"", c"\nWhy?,1,So\n'
QUESTIONS = [Question("Who?", ["Zoë"], ['a "b", c']), Question("Why?", ["So"], [])]


def colours():
    names = ["red", "green", "blue", "pink", "grey", "black", "white", "brown", "gold", "teal"]
    answers = [f"{'very ' * (i % 3)}{name}" for i, name in enumerate(names)]
    return [
        Question(f"{'is it ' * (i % 2)}{name}?", [answers[i]], answers[:i] + answers[i + 1 :])
        for i, name in enumerate(names)
    ]


def write(folder, content, name="questions.csv"):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.fixture
def colours_file(tmp_path):
    rows = [f"{q.text},{int(a in q.right)},{a}" for q in colours() for a in q.right + q.wrong]
    return write(tmp_path, "\n".join(rows))


@pytest.mark.slow
def test_the_loss_follows_a_pytorch_twin(torch, device, colours_file):
    twin = importlib.import_module("benchmarks.qabot_twin")
    task = qabot.load(colours_file, None, None)
    model = qabot.QABot(len(task.vocabulary), size=8, hidden=8)
    expected = [loss.item() for loss in twin.fit(twin.Twin(model), qabot.batches(task, 50, 6, 0), 3e-3)]
    got = [loss.item() for loss in qabot.fit(model.to(device), qabot.batches(task, 50, 6, 0), 3e-3)]
    assert_close(got, expected, 0, 1e-3)
    assert np.mean(got[-10:]) < np.mean(got[:10]) / 2


@pytest.mark.parametrize("score", [0.5, np.nan])
def test_a_constant_model_scores_chance(score):
    questions = [Question("q", ["a"] * (1 + i % 3), ["b"] * (1 + i % 7)) for i in range(60)]
    got = qabot.evaluate(lambda _, answers: mg.full(len(answers.words), score), questions, {})
    assert_close(got, qabot.chance(questions), 0, 0.02)


def test_figures_on_a_known_ranking():
    questions = [Question("q", ["a"], ["b", "c"]), Question("q", ["a", "c"], ["b"])]
    assert qabot.evaluate(
        lambda _, answers: answers.words, questions, {"a": 1, "b": 2, "c": 3}
    ) == pytest.approx((1 / 2, 2 / 3))
    assert qabot.chance(questions) == pytest.approx((1 / 2, (11 / 18 + 5 / 6) / 2))


def test_padding_does_not_reach_the_pooling():
    model, words = qabot.QABot(2, size=4, hidden=16), {"a": 1, "b": 2}
    alone, padded = (model.encode(model.answer, qabot.to_texts(t, words))[0] for t in (["a"], ["a", "b b"]))
    assert (alone < 0).any()
    assert_close(padded, alone, 1e-5, 1e-7)


def test_the_command_learns_from_fixed_word_vectors(colours_file, tmp_path, capsys):
    rng = np.random.default_rng(0)
    lines = [" ".join([word, *map(str, rng.normal(size=8))]) for word in sorted(qabot.words_in(colours()))]
    vectors = write(tmp_path, "\n".join(lines), "vectors.txt")
    qabot.main([str(colours_file), f"--test={colours_file}", f"--vectors={vectors}", "--steps=40"])
    assert re.search(r"test: top-1 (1\.0|0\.9).*chance: 0\.100, 0\.293", capsys.readouterr().out)


def test_the_command_explains_a_file_it_cannot_learn_from(tmp_path, capsys):
    with pytest.raises(SystemExit):
        qabot.main([str(write(tmp_path, TABLE.replace(",1,", ",0,")))])
    assert "no question has both" in capsys.readouterr().err


SAVED = {
    "plain": TABLE,
    **{name: TABLE.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252")},
    "crlf": TABLE.replace("\n", "\r\n"),
    "cr": TABLE.replace("\n", "\r"),
    "semicolons": 'question;label;answer\nWho?;1,0;Zoë\nWho?;0,0;"a ""b"", c"\nWhy?;WAHR;So',
    "sep line": 'sep=:\nqtext:label:atext\nWho?:1:Zoë\nWho?:0:a "b", c\nWhy?:1:So',
    "titles and gaps": "My quiz,,,\n\n,Answer ,,Question,LABEL,id,\n"
    ',Zoë,,Who?,TRUE,1,\n,,,,\n,"a ""b"",\nc",,Who?,false\n,So,,Why?,1.0',
    "no header": TABLE.partition("\n")[2],
    "joined files": TABLE.replace("Why?", "question,label,answer\nWhy?"),
}


@pytest.mark.parametrize("name", SAVED)
def test_however_it_was_saved(name, tmp_path):
    assert qabot_data.read_questions(write(tmp_path, SAVED[name])) == QUESTIONS


@pytest.mark.parametrize("answers", [['"a" b', "c"], ['"a', 'b"']])
def test_tsv_without_quoting(answers, tmp_path):
    path = write(tmp_path, "question\tlabel\tanswer\n" + "".join(f"Who?\t1\t{a}\n" for a in answers))
    assert qabot_data.read_questions(path) == [Question("Who?", answers, [])]


@pytest.mark.parametrize(
    ("content", "pattern"),
    [
        (TABLE + '"Two\nlines",1,x\nHow?,2,x', "line 7: the label must be .*'2'"),
        (TABLE + "How?,1", "line 5: the answer is missing"),
        (TABLE + ",1,x", "line 5: the question is missing"),
        (TABLE + "How?,1,so, so", "line 5: there is text beyond"),
        (TABLE + 'How?,1,"so\nWhen?,1,now', "line 5: a quoted cell"),
        ("Quiz\n" + TABLE + 'How?,1,"so\nWhen?,1,now', "line 6: a quoted cell"),
        ("Quiz\nFrage,Wert,Antwort\nWer?,1,Ich", "line 2: expected a header .*'Frage'"),
        ("question,label,answer,Answer\n", "line 1: any of"),
        ('question,label\n"Who, me?",1', "line 1: expected a header"),
        ("question,label,answer\n", "no rows"),
        ("Me,1,Who?\nYou,0,Who?", "answers seem to come before"),
        (TABLE.encode() + b"\x81", "line 5 is not"),
        (b"PK\x03\x04", "save it as CSV"),
        ("\n", "empty"),
    ],
)
def test_what_is_wrong_with_a_file_is_named(content, pattern, tmp_path):
    with pytest.raises(ValueError, match=f"questions.csv: .*{pattern}"):
        qabot_data.read_questions(write(tmp_path, content))


@pytest.mark.parametrize("end", ["\n", "\r", "\r\n"])
@pytest.mark.parametrize("header", ["", "\ufeff5 2\n"])
def test_word_vectors(header, end, tmp_path):
    text = header + "The 9 9\nthe 1 2 \n. . . 0 0\n\x85 7 8\nParis 3 -4e0\nother 5 6\n"
    path = write(tmp_path, text.replace("\n", end))
    vectors = qabot_data.read_vectors(path, {"the", "paris", "absent"})
    assert {word: vector.tolist() for word, vector in vectors.items()} == {"the": [1, 2], "paris": [3, -4]}


@pytest.mark.parametrize("line", ["b 1", "b 1 2 3", "b 1 x", "b 1 nan"])
def test_a_bad_word_vector_is_named(line, tmp_path):
    with pytest.raises(ValueError, match="line 2: expected a word and 2 finite numbers"):
        qabot_data.read_vectors(write(tmp_path, f"a 1 2\n{line}"), {"a", "b"})


def test_docstrings_are_read_without_running_them(tmp_path):
    for name in "abc":
        docstring = (
            f'"""Sum up {name} briefly.\n\n  Then say {name} at much greater length than before.\n  """'
        )
        write(tmp_path, f"raise SystemExit\nclass A:\n def f():\n  {docstring}", f"{name}.py")
    write(tmp_path, "not Python at all", "broken.py")
    first, *others = qabot.rankable(qabot_data.docstring_questions(tmp_path), "docstrings")
    assert first[:2] == ("Sum up a briefly.", ["Then say a at much greater length than before."])
    assert sorted(first.wrong) == [q.right[0] for q in others]
