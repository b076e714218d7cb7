from fastsgd.render.progress import Progress


def test_the_bar_is_one_line_of_80_columns_on_standard_error(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    clock = iter([0.0, 0.0, *[20_000.0] * 20])
    monkeypatch.setattr("fastsgd.render.progress.time", type("Clock", (), {"monotonic": clock.__next__}))
    with Progress(True) as progress:
        progress.stage("Epoch 10/12", 24_000_000_000)
        progress.advance(8_000_000_000, 0.48391)
    out, said = capsys.readouterr()
    [line] = said.splitlines()
    assert out == ""
    assert line.rstrip().endswith("8.00B rows  400,000 rows/s  loss 0.4839  11:06:40 left")


def test_there_is_no_bar_unless_someone_is_watching(capsys):
    with Progress(None) as progress:
        progress.stage("Reading", 10)
        progress.advance(10)
    assert capsys.readouterr() == ("", "")
