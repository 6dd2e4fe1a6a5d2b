import pytest
from support import money

from flowc import InputError, parsing
from flowc.cli.inputs import read_input


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_editors_and_shells_save_them(tmp_path, encoding):
    (file := tmp_path / "my input.json").write_bytes('{\r\n"a": "é"\r\n}\r\n'.encode(encoding))
    assert read_input(str(file)) == {"a": "é"}


def test_text_longer_than_any_path():
    assert read_input(' {"a": "' + "x" * 9000 + '"}') == {"a": "x" * 9000}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{\n"a": 1,\n}', r"in\.json:\d:\d+: .*comma"),
        (b"{\n'a': 1}", r"in\.json:2:1: .*double quotes"),
        (b'{\n// note\n"a": 1}', r"in\.json:2:1: .*no comments"),
        (b'{"a": True}', "lower case"),
        (b'{"a": "b', r"in\.json:1:7: .*Unterminated string\."),
        (b'{"a": 1, "a": 2}', "'a' is given twice"),
        (b'{\n"a": "\xe9"}', r"in\.json:2: .*UTF-8"),
        (b"", "empty"),
        pytest.param(b"[" * 100_000, "nested too deeply", id="deep"),
        pytest.param(b"1" * 5000, "too many digits", id="digits"),
    ],
)
def test_a_broken_file_gets_its_place_and_cause(tmp_path, content, message):
    (file := tmp_path / "in.json").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_input(str(file))


def test_a_missing_file_and_an_oversized_one(tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"No such file.*nowhere\.json"):
        read_input("nowhere.json")
    monkeypatch.setattr(parsing, "MAX_INPUT", 2**20)
    (file := tmp_path / "in.json").write_bytes(b" " * 2**21)
    with pytest.raises(InputError, match="over 1 MiB"):
        read_input(str(file))


def test_json_keeps_a_decimals_digits_and_suits_a_strict_model(flowc):
    flow, payment = "support.money:flow", f'{{"payment": {money.PAYMENT}}}'
    result = flowc("run", flow, "--input", payment, "--json", code=3).json
    for option, value, code in [
        ("--edit", payment, 3),
        ("--edit", payment, 3),
        ("--answer", money.PAYMENT, 0),
    ]:
        reply = f"{result['pending'][0]['id']}={value}"
        result = flowc("resume", flow, result["run_id"], option, reply, "--json", code=code).json
    assert result["state"]["seen"] == [money.SEEN] * 4
