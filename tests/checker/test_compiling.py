import pytest

import shapewright

LONG = ["env=simple_spread", "algorithm=iql", "model=gru", "buffer={slice_len:128,batch_size:256}"]


@pytest.mark.parametrize(("mode", "codes"), [("true", ["S213"]), ("auto", []), ("false", [])])
def test_only_a_forced_compile_of_long_recurrent_slices_is_warned_of(mode, codes):
    report = shapewright.check(LONG, f"compile={mode}")
    assert [problem.code for problem in report.diagnostics] == codes
    assert str(report.plan.compile).lower() == mode
