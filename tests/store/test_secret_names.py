def test_an_arm_named_like_a_password_is_still_gated(project, monkeypatch):
    monkeypatch.setenv("DATABASE_PASSWORD", "postgres")
    assert project.run("--arms", "postgres,better").ret == 0
    assert list(project.report()["arms"]) == ["postgres", "better"]
    assert project.run("--arms", "better,postgres").ret == 1
    files = (project.path / "convergence-results").rglob("*.*")
    assert not [file for file in files if file.is_file() and b"postgres" in file.read_bytes()]
