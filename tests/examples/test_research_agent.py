def test_the_candidate_is_promoted_and_every_signal_is_healthy(run_example):
    result, report = run_example("research_agent", "--arms", "control,candidate", "--seeds", "3")
    assert (result.ret, report["promoted"]) == (0, "candidate")
    for signals in report["signals"].values():
        assert [signal["status"] for signal in signals.values()] == ["ok"] * 4

    [comparison] = report["comparisons"]
    assert (comparison["tasks"], len(comparison["slices"])) == (120, 5)
    assert comparison["regressed"] > 0, "a real change loses somewhere too"
    for arm in report["arms"].values():
        assert arm["pass_k"][2] < arm["pass_k"][0], "seeds must really differ"
        assert (arm["errored"], arm["cost_usd"]) == (0, None)


def test_only_the_signals_stop_the_collapsed_arm(run_example):
    result, report = run_example("research_agent", "--arms", "control,collapsed", "--seeds", "1")
    assert (result.ret, report["verdict"]) == (1, "better")
    assert {gate["name"] for gate in report["gates"] if not gate["passed"]} == {
        "output_size_cv[collapsed]",
        "content_similarity[collapsed]",
    }
