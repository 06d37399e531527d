"""Each kind of mistake fails its own test, with a report that says where, and no other test."""

import pytest

from .conftest import RUNNERS

pytestmark = pytest.mark.isolated

MISTAKES = """
    async def sound(device, kernels):
        out = await device.empty(64, "f4")
        device.queue.launch(kernels["count_up"], out, 64, threads=64)
        await assert_allclose(out, np.arange(64))

    async def faults(device, kernels):
        await device.queue.launch(kernels["faults"], None, grid=1, block=1)

    async def hangs(device, kernels):
        await device.queue.launch(kernels["hangs"], grid=1, block=1)

    async def overruns(device, kernels):
        out = await device.empty(32, "f4")
        await device.queue.launch(kernels["overruns"], out, 32, grid=1, block=64)

    async def forgets(device, kernels):
        out = await device.empty(64, "f4")
        await device.queue.launch(kernels["forgets"], out, grid=1, block=1)
        await assert_allclose(out, np.arange(64))

    async def asserts(device, kernels):
        device.queue.launch(kernels["asserts"], None, 0, grid=1, block=1)

    def case(place):
        body = BAD.get(place, sound)
        marks = [pytest.mark.asyncrt(timeout=1)] if body is hangs else []
        return pytest.param(body, id=f"{{body.__name__}}-{{place}}", marks=marks)

    BAD = {{{bad}}}

    @pytest.mark.parametrize("body", [case(place) for place in range({count})])
    async def test(asyncrt_device, kernels, body):
        await body(asyncrt_device, kernels)
"""
SYMPTOMS = {
    "faults": "MemoryFaultError",
    "hangs": "KernelTimeoutError",
    "overruns": "wrote past the end",
    "forgets": "still poison",
    "asserts": "KernelAssertionError",
}


def check_mistakes(suite, places, count, runner, *arguments):
    bad = ", ".join(f"{place}: {kernel}" for kernel, place in places.items())
    suite.write(MISTAKES.format(bad=bad, count=count), runner)
    outcome = suite.run("--tb=short", *arguments)
    assert outcome.counts() == (count - len(places), len(places), 0, 0)
    for kernel, place in places.items():
        report = outcome.failures[f"test[{kernel}-{place}]"]
        said = "\n".join(line for line in report.splitlines() if line.startswith("E "))
        assert SYMPTOMS[kernel] in said
        assert "_loop/" not in report
        assert f"kernel {kernel}" in said or f"launch of {kernel}" in said
        assert suite.line_of(f'kernels["{kernel}"]') in said
        assert f"words of {kernel}" in said


@pytest.mark.parametrize("arguments", [(), ("-p", "xdist", "-n", "2")], ids=["alone", "xdist"])
def test_of_fifty_tests_exactly_the_five_bad_ones_fail(on_target, arguments):
    places = dict(zip(SYMPTOMS, (3, 12, 21, 30, 39), strict=True))
    check_mistakes(on_target, places, 50, "trio", *arguments)


@pytest.mark.devices("cpu")  # which plugin runs a test has no bearing on the device
@pytest.mark.parametrize("runner", [*RUNNERS][1:])
def test_every_async_plugin_reports_failures_and_goes_on(on_target, runner):
    check_mistakes(on_target, {"faults": 1, "asserts": 3, "forgets": 4}, 6, runner)


@pytest.mark.parametrize("runner", ["trio", "asyncio-auto"])
def test_what_a_test_leaves_behind_is_in_its_own_report(on_target, runner):
    on_target.write(
        """
        async def test_wrong_for_a_reason(asyncrt_queue, kernels):
            asyncrt_queue.launch(kernels["asserts"], None, 0, grid=1, block=1)
            await asyncrt_queue.barrier()
            assert 1 == 2

        @pytest.mark.asyncrt(timeout=0.2)
        async def test_held_for_good(asyncrt_device, asyncrt_queue):
            asyncrt_queue.barrier(after=asyncrt_device.create_signal().reaches(1))

        async def test_default_timeout(asyncrt_device):
            assert asyncrt_device._runtime.options.timeout == 10

        async def test_expected_fault(asyncrt_queue, kernels):
            with pytest.raises(asyncrt.MemoryFaultError):
                await asyncrt_queue.launch(kernels["faults"], None, grid=1, block=1)

        async def test_closed_early(asyncrt_device):
            await asyncrt_device.aclose()

        async def test_skipped_midway(asyncrt_queue, kernels):
            asyncrt_queue.launch(kernels["asserts"], None, 0, grid=1, block=1)
            pytest.skip("enough")

        class TestMethods:
            async def test_never_awaited(self, asyncrt_queue, kernels):
                asyncrt_queue.launch(kernels["asserts"], None, 0, grid=1, block=1)

            async def test_sound(self, asyncrt_device):
                assert asyncrt_device.statistics().failed == 0
        """,
        runner,
    )
    outcome = on_target.run()
    assert outcome.counts() == (4, 3, 0, 1)
    assert "was never awaited" in outcome.failures["test_wrong_for_a_reason"]
    assert "words of asserts" in outcome.failures["test_wrong_for_a_reason"]
    assert "the barrier on queue 'default' had not" in outcome.failures["test_held_for_good"]
    assert "KernelAssertionError" in outcome.failures["test_never_awaited"]
