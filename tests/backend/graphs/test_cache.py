"""Graphs are compiled once, by the real compiler, into a private cache of bounded size."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import pinned
import shapewright
from graphs import assert_learns_as_eager, trained
from shapewright import machine
from shapewright.backend.graphs import cache
from shapewright.backend.graphs.rehearsal import NotCompiledError
from shapewright.watchdog import Abandoned, abandoning_calls

pytestmark = pytest.mark.skipif(bool(cache.missing_compiler()), reason="needs a C++ compiler")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv(machine.CACHE, str(tmp_path))
    return tmp_path / "graphs"


@pytest.fixture
def fake_compiler(folder, tmp_path, monkeypatch):
    """Returns a function that makes a few lines of Python stand in for Inductor."""

    class Loader:
        def __init__(self, *_):
            self.boxed_run = list

    def use(body):
        (script := tmp_path / "worker.py").write_text(f"import sys, time, zipfile\n{body}")
        monkeypatch.setattr(cache, "_WORKER", script)

    monkeypatch.setattr(torch._C._aoti, "AOTIModelPackageLoader", Loader)
    use(WRITES)
    return use


WRITES = "with zipfile.ZipFile(sys.argv[1], 'w') as file: file.writestr('code', 'x' * 1000)"


def compilations(size=3):
    """Asks for a graph, and returns how many times that started the compiler."""
    reports, inputs = [], [torch.zeros(size)]
    cache.compiled_for_cpu(make_fx(lambda x: (x + 1,))(*inputs), inputs, reports.append)
    return len(reports)


@pytest.mark.trains
def test_a_compiled_update_learns_as_eager_and_is_reused_for_other_seeds_and_rates(folder):
    def plan(*overrides):
        sizes = "model={hidden:[160,160],activation:tanh} dataset={updates:12,log_every:6}"
        words = [
            *pinned.RUNS["crr"].split(),
            *sizes.split(),
            "eval.episodes=0",
            "algorithm.lr=1e-3",
        ]
        return shapewright.check(words, *overrides).plan

    pinned.copy_stored()
    cold, warm = trained(plan(), compile=True), trained(plan(), compile=True)
    assert cold.notes[0].startswith("Compiling the update of `team`")
    assert cold.metrics == warm.metrics
    assert_learns_as_eager(cold, plan())
    other = trained(changed := plan("seed=3", "algorithm={lr:2e-3,tau:0.5}"), compile=True)
    assert warm.notes == other.notes == ["Compiled the update of `team`."]
    assert_learns_as_eager(other, changed)
    assert folder.stat().st_mode & 0o777 == 0o700


@pytest.mark.slow
def test_the_fast_tanh_is_accurate_to_float32(monkeypatch):
    monkeypatch.setattr("gc.disable", lambda: None)
    from shapewright.backend.graphs.inductor import tanh

    x = torch.cat([torch.linspace(-12, 12, 100_001), torch.tensor([1e-20, torch.inf, torch.nan])])
    expected = x.double().tanh().float()
    torch.testing.assert_close(tanh(x), expected, rtol=5e-7, atol=0, equal_nan=True)


@pytest.mark.slow
@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
def test_on_an_amd_processor_only_large_products_use_onednn(monkeypatch):
    monkeypatch.setattr("gc.disable", lambda: None)
    from shapewright.backend.graphs import inductor

    monkeypatch.setattr(inductor, "lowerings", {})
    monkeypatch.setattr("torch.cpu.get_capabilities", lambda: {"cpu_name": "AMD", "avx512_f": True})
    torch.manual_seed(0)
    for rows, uses_onednn in [(8, False), (512, True)]:
        inputs = torch.randn(rows, 64), torch.randn(64, 64), torch.randn(64)
        plain = make_fx(lambda x, w, b: b.addmm(x, w.T) + b.addmm(x, w, beta=2) + x @ w)(*inputs)
        decomposed = make_fx(plain, inductor.decompositions())(*inputs)
        assert ("mkldnn" in decomposed.code) == uses_onednn
        torch.testing.assert_close(decomposed(*inputs), plain(*inputs), rtol=1e-4, atol=1e-4)


def test_jobs_that_start_together_compile_once(fake_compiler):
    graph, inputs, reports = make_fx(lambda x: (x + 1,))(torch.zeros(3)), [torch.zeros(3)], []
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: cache.compiled_for_cpu(graph, inputs, reports.append), range(3)))
    assert len(reports) == 1


@pytest.mark.parametrize(
    "damage", [lambda data: data[:500], lambda data: data.replace(b"xx", b"yy")]
)
def test_a_damaged_entry_is_compiled_again(fake_compiler, folder, damage):
    assert (compilations(), compilations()) == (1, 0)
    (entry,) = folder.glob("*.pt2")
    entry.write_bytes(damage(entry.read_bytes()))
    assert (compilations(), compilations()) == (1, 0)


def test_the_least_recently_used_entries_and_old_leftovers_go(fake_compiler, folder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 2500)
    assert (compilations(1), compilations(2)) == (1, 1)
    (leftover := folder / "shapewright-compiling-k1lled").mkdir()
    (folder / "paper").mkdir()
    (folder / "policy.pt2").write_bytes(bytes(5000))
    for path in folder.iterdir():
        os.utime(path, (0, time.time() - 2 * 24 * 3600))
    assert (compilations(1), compilations(3), compilations(1), compilations(2)) == (0, 1, 0, 1)
    assert not leftover.exists()
    assert {"paper", "policy.pt2"} <= {path.name for path in folder.iterdir()}


def test_an_entry_that_does_not_load_is_compiled_again(fake_compiler, monkeypatch):
    assert compilations() == 1
    loader = Mock(side_effect=[RuntimeError("GLIBCXX not found"), Mock()])
    monkeypatch.setattr(torch._C._aoti, "AOTIModelPackageLoader", loader)
    assert compilations() == 1


def test_a_folder_of_another_user_is_neither_read_nor_written(fake_compiler, folder, monkeypatch):
    assert compilations() == 1
    before = sorted(folder.iterdir())
    monkeypatch.setattr(os, "getuid", lambda: folder.stat().st_uid + 1)
    assert (compilations(), compilations(2)) == (1, 1)
    assert sorted(folder.iterdir()) == before


def test_a_failure_gives_the_compilers_message_and_leaves_no_entry(fake_compiler, folder):
    fake_compiler(f"{WRITES}\nsys.exit('out of luck')")
    with pytest.raises(NotCompiledError, match="out of luck"):
        compilations()
    assert {path.suffix for path in folder.iterdir()} <= {".lock"}


def test_a_request_to_stop_ends_the_wait_for_the_compiler(fake_compiler, folder, monkeypatch):
    monkeypatch.setattr("shapewright.watchdog._GRACE", 0)
    fake_compiler("time.sleep(300)")
    with abandoning_calls(lambda: True), pytest.raises(Abandoned):
        compilations()
    assert {path.suffix for path in folder.iterdir()} <= {".lock"}
