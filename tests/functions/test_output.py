"""What a function prints, logs or warns reaches the program."""

import logging
import os
import sys
import threading
import warnings

import pytest

import asyncrt


async def test_prints_come_before_the_result(device, capsys):
    def chatter():
        print("é", 1, end="")
        print("warning", file=sys.stderr)
        (thread := threading.Thread(target=print, args=[" from a thread"])).start()
        thread.join()
        for number in range(3000):
            print(number)

    await device.queue.run(chatter)
    numbers = "".join(f"{number}\n" for number in range(3000))
    assert capsys.readouterr() == (f"é 1 from a thread\n{numbers}", "warning\n")


@pytest.mark.isolated
async def test_the_last_words_survive_the_engine(device, capsys, caplog):
    def leave():
        print("unfinished", end="")
        os.write(1, b"native\n")
        os._exit(1)

    caplog.set_level(logging.INFO, "asyncrt.engine")
    with pytest.raises(asyncrt.KernelAbortedError) as caught:
        await device.queue.run(leave)
    assert caught.value.output == capsys.readouterr().out == "unfinished"
    assert any(each.endswith(": native") for each in caplog.messages)


async def test_records_obey_the_programs_levels(device, caplog):
    def log():
        logger = logging.getLogger("a.library")
        logger.debug("hidden")
        logger.info("%d%% of %s", 50, "é", extra={"request": 7, "lock": threading.Lock()})
        try:
            int("x")
        except ValueError:
            logger.exception("failed")

    caplog.set_level(logging.INFO, "a")
    await device.queue.run(log)
    first, second = [each for each in caplog.records if each.name == "a.library"]
    assert (first.getMessage(), first.request, first.funcName) == ("50% of é", 7, "log")
    assert second.levelname == "ERROR"
    assert "ValueError: invalid literal" in caplog.text


async def test_a_modules_own_handler_prints_once(device, capsys, caplog):
    def set_up():
        logger = logging.getLogger("own.handler")
        logger.handlers = [logging.StreamHandler()]
        return logger

    def log():
        set_up().info("hidden")
        set_up().warning("shown")

    logger = set_up()
    try:
        await device.queue.run(log)
        caplog.set_level(logging.INFO, "own")
        await device.queue.run(log)
    finally:
        logger.handlers = []
    assert capsys.readouterr().err.split() == caplog.messages == ["shown", "hidden", "shown"]


async def test_warnings_obey_the_programs_filters(device):
    class OwnWarning(UserWarning):
        pass

    def warn():
        warnings.warn("careful", OwnWarning, stacklevel=1)
        return 1

    for _ in range(2):
        with pytest.warns(OwnWarning, match="careful") as caught:
            assert await device.queue.run(warn) == 1
        assert caught[0].filename == __file__
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=__name__)
        assert await device.queue.run(warn) == 1
    with warnings.catch_warnings(action="error"), pytest.raises(OwnWarning):
        await device.queue.run(warn)
