"""`resattn doctor`."""


def test_doctor_finds_this_installation_healthy(cli, monkeypatch):
    monkeypatch.setenv("NVIDIA_VISIBLE_DEVICES", "all")
    report = cli("doctor").out.splitlines()
    assert len(report) == 7 and all(line.startswith("ok") for line in report)
