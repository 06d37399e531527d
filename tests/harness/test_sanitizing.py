"""`--asyncrt-sanitize`, and `sanitize=` in the mark."""

import pytest

pytestmark = pytest.mark.isolated

SUITE = """
    async def race(device):
        x = await device.zeros(4, "i4")
        device.queue.fill(x, 1)
        device.create_queue("other").fill(x, 1)

    async def test_unmarked(asyncrt_device):
        await race(asyncrt_device)

    async def test_sound_after_a_finding(asyncrt_device):
        x = await asyncrt_device.zeros(4, "i4")
        await asyncrt_device.create_queue().fill(x, 2)
        await assert_allclose(x, 2)

    @pytest.mark.asyncrt(sanitize=False)
    async def test_exempt(asyncrt_device):
        await race(asyncrt_device)

    def test_plain(asyncrt_device):
        x = asyncrt_device.zeros(4, "i4")
        asyncrt_device.queue.fill(x, 1)
        asyncrt_device.create_queue().read(x).result()
"""


def test_a_finding_fails_only_its_test(on_target):
    on_target.write(SUITE)
    outcome = on_target.run("--asyncrt-sanitize")
    assert {*outcome.failures} == {"test_unmarked", "test_plain"}
    assert outcome.counts() == (2, 2, 0, 0)
    assert all("DataRaceError" in report for report in outcome.failures.values())
    assert on_target.line_of("asyncrt_device.queue.fill") in outcome.failures["test_plain"]
