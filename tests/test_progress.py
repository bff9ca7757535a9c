from ustnet_jax import progress


def test_log_line_is_printed_before_remaining_time_is_known(capsys, monkeypatch):
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", -1)
    with progress.show_progress("scoring", 2) as report_progress:
        report_progress(0, "edit --to 1/75")
    assert capsys.readouterr().err == "scoring 0/2  edit --to 1/75\n"
